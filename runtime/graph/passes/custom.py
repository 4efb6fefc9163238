"""Runs a user's pass, which reads a view of the graph and replaces nodes with ordinary ops."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ... import nest
from ...context import init_scope, scope
from ...convert import convert
from ...errors import InvalidArgumentError, ShapeError
from ...tensor import Tensor
from ..graph import ASSIGN, READ, Graph, GraphTensor, Node
from ..view import GraphView, NodeView
from .rewriting import rename, with_inputs_renamed, with_nodes
from .step import Step


class _ReplacementGraph(Graph):
    def own(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, GraphTensor) and tensor.graph is not self:
            raise InvalidArgumentError(
                "replace: `fn` may use only the tensors that it is given. List them in `inputs`."
            )
        return tensor


@dataclasses.dataclass(frozen=True)
class _Replacement:
    graph: Graph
    inputs: list[Tensor]


class EditableGraph(GraphView):
    """Its inputs end with the variables that are read, and its outputs with the values that are written.

    It shows the graph as the pass found it: replacements are made when the pass returns.
    """

    def __init__(self, step: Step, device_type: str) -> None:
        super().__init__(step.nodes, [*step.inputs, *step.reads.values()], [*step.outputs, *step.writes.values()])
        self.device_type = device_type
        self._members = set(self.nodes)
        self._replacements: dict[Node, _Replacement] = {}

    def replace(self, node: NodeView, fn: Callable[..., Any], inputs: Sequence[Any] | None = None) -> None:
        """Compute the node's outputs as `fn(*inputs)`, from its own inputs or any tensors that come before it."""
        if node not in self._members:
            raise InvalidArgumentError(f"replace: expected one of this graph's `nodes`, but got {node!r}.")
        if node.stateful:
            raise InvalidArgumentError(f"replace: {node!r} is stateful, so it must stay. Pass over such nodes.")
        given, graph = list(node.inputs if inputs is None else inputs), _ReplacementGraph()
        with scope(graph=graph, device=node._node.device):
            result = fn(*[graph.placeholder(x.spec) if isinstance(x, Tensor) else x for x in given])
            if result is None:
                raise InvalidArgumentError(f"replace: `fn` must return the outputs of {node!r}, but returned None.")
            graph.outputs = [graph.own(convert(y, op="replace")) for y in nest.flatten(result)]
        if [y.spec for y in graph.outputs] != [y.spec for y in node.outputs]:
            wanted, found = (", ".join(f"{y.dtype}{list(y.shape)}" for y in z.outputs) for z in (node, graph))
            raise ShapeError(f"replace: {node!r} gives {wanted}, but `fn` returned {found}.")
        for new in graph.nodes:
            if new.primitive in (READ, ASSIGN) or new.primitive.run or new.device is not node._node.device:
                raise InvalidArgumentError(
                    f"replace: `fn` must compute from its arguments and constants, on the node's device, but has a "
                    f"{new.primitive.name} on {new.device.short_name} at {new.line}."
                )
        self._replacements[node._node] = _Replacement(graph, [x for x in given if isinstance(x, Tensor)])


def run_users_pass(fn: Callable[[EditableGraph], object], device_type: str, step: Step) -> Step:
    view = EditableGraph(step, device_type)
    with init_scope():
        result = fn(view)
    if result is not None and result is not view:
        raise TypeError(f"a pass edits its graph with `replace` and returns nothing, but it returned {result!r}.")
    nodes: list[Node] = []
    renamed: dict[Tensor, Tensor] = {}
    for node in step.nodes:
        if replacement := view._replacements.get(node):
            renamed.update(zip(replacement.graph.inputs, rename(replacement.inputs, renamed)))
            nodes += [with_inputs_renamed(new, renamed) for new in replacement.graph.nodes]
            renamed.update(zip(node.outputs, rename(replacement.graph.outputs, renamed)))
        else:
            nodes.append(with_inputs_renamed(node, renamed))
    return with_nodes(step, nodes, renamed)
