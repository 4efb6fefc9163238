"""The one walk that rewriting passes share."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

from ...tensor import Tensor
from ..graph import Node
from .step import Step


class Rewriter:
    """The nodes that are kept so far, and the tensors that stand in for the outputs of the others."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.producers: dict[Tensor, Node] = {}
        self.renamed: dict[Tensor, Tensor] = {}

    def keep(self, node: Node) -> Sequence[Tensor]:
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))
        return node.outputs


def rewrite(step: Step, rule: Callable[[Node, Rewriter], Sequence[Tensor]]) -> Step:
    """`rule` gets each node in order, with its inputs up to date. It keeps any nodes, and gives the node's outputs.

    Stateful nodes never reach it. What it leaves unused is for pruning to drop.
    """
    rewriter = Rewriter()
    renamed = rewriter.renamed
    for node in step.nodes:
        node = with_inputs_renamed(node, renamed)
        results = rewriter.keep(node) if node.primitive.stateful else rule(node, rewriter)
        if results is not node.outputs:
            renamed.update(zip(node.outputs, results, strict=True))
    return with_nodes(step, rewriter.nodes, renamed)


def rename(tensors: Iterable[Tensor], renamed: Mapping[Tensor, Tensor]) -> list[Tensor]:
    return [renamed.get(x, x) for x in tensors]


def with_inputs_renamed(node: Node, renamed: Mapping[Tensor, Tensor]) -> Node:
    inputs = rename(node.inputs, renamed)
    return node if all(map(operator.is_, inputs, node.inputs)) else dataclasses.replace(node, inputs=tuple(inputs))


def with_nodes(step: Step, nodes: list[Node], renamed: Mapping[Tensor, Tensor]) -> Step:
    writes = dict(zip(step.writes, rename(step.writes.values(), renamed)))
    return dataclasses.replace(step, nodes=nodes, outputs=rename(step.outputs, renamed), writes=writes)
