"""What users see of a graph. It hides the primitives, so that those can change and users' passes need not."""

import collections
import functools
from collections.abc import Sequence
from typing import Any

from .. import nest
from ..tensor import Tensor
from .format.describe import describe
from .graph import Graph, Node


class NodeView:
    """One op. Its `inputs` are tensors, and Python numbers where an elementwise op was given those."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.op, arguments, attributes = describe(node)
        self.inputs: tuple[Any, ...] = tuple(x if isinstance(x, Tensor) else x.value.item() for x in arguments)
        self.outputs = node.outputs
        self.attributes: dict[str, Any] = nest.map_structure(_viewed, attributes)
        self.stateful = node.primitive.stateful
        self.line = node.line

    def __repr__(self) -> str:
        return f"<Node {self.op} from {self.line}>"


def _viewed(value: Any) -> Any:
    return GraphView(value.nodes, value.inputs, value.outputs) if isinstance(value, Graph) else value


class GraphView:
    """Nodes in an order in which they can run."""

    def __init__(self, nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.nodes = tuple(map(NodeView, nodes))
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self._producers = {y: node for node in self.nodes for y in node.outputs}

    def producer(self, tensor: Any) -> NodeView | None:
        """None for an input, a constant or a number."""
        return self._producers.get(tensor) if isinstance(tensor, Tensor) else None

    def consumers(self, tensor: Tensor) -> tuple[NodeView, ...]:
        return tuple(self._consumers.get(tensor, ()))

    @functools.cached_property
    def _consumers(self) -> dict[Tensor, list[NodeView]]:
        found = collections.defaultdict(list)
        for node in self.nodes:
            for x in dict.fromkeys(node._node.inputs):
                found[x].append(node)
        return found

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} nodes>"
