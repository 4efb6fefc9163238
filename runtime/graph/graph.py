"""What a trace records."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from ..context import scope, user_line
from ..devices import current_device
from ..devices.device import Device
from ..execution.eager import as_eager
from ..primitives.primitive import Primitive
from ..tensor import EagerTensor, Spec, Tensor, TensorShape
from ..variable import Variable

# Neither is ever lowered: passes.resolve_state turns them into the graph's inputs and its final writes.
READ, ASSIGN = Primitive("read_variable"), Primitive("assign_variable")


class GraphTensor(Tensor):
    """A tensor whose value is unknown until the graph runs."""

    def __init__(self, spec: Spec, placement: Device, graph: "Graph") -> None:
        self.shape, self.dtype, self.placement, self.graph = TensorShape(spec.shape), spec.dtype, placement, graph

    def numpy(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no value while its function is traced, but {user_line()} asks for one. "
            "Use kernelflow's ops on it rather than NumPy's, or run eagerly (run_eagerly=True in `compile`)."
        )

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"A Python condition at {user_line()} tests {self!r}, which has no value while its function is traced. "
            "Choose with `where`, or run eagerly (run_eagerly=True in `compile`)."
        )

    def __repr__(self) -> str:
        return f"<traced Tensor shape={self.shape} dtype={self.dtype.name}>"


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    primitive: Primitive
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attributes: Mapping[str, Any]
    device: Device
    line: str = ""  # of the user's code that made it, as "file:line"


class Graph:
    """Nodes in program order. An input of a node may be an eager tensor, which the function has captured."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []

    def placeholder(self, spec: Spec) -> Tensor:
        self.inputs.append(GraphTensor(spec, current_device(), self))
        return self.inputs[-1]

    def add(self, primitive: Primitive, inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> tuple[Tensor, ...]:
        specs = primitive.infer([x.spec for x in inputs], attributes)
        return self._append(primitive, inputs, specs, attributes, current_device())

    def read(self, variable: Variable) -> Tensor:
        return self._append(READ, (), [variable.spec], {"variable": variable}, variable.placement)[0]

    def assign(self, variable: Variable, value: Tensor) -> None:
        self._append(ASSIGN, [value], (), {"variable": variable}, variable.placement)

    def _append(
        self,
        primitive: Primitive,
        inputs: Sequence[Tensor],
        specs: Sequence[Spec],
        attributes: Mapping[str, Any],
        device: Device,
    ) -> tuple[Tensor, ...]:
        outputs = tuple(GraphTensor(spec, device, self) for spec in specs)
        self.nodes.append(Node(primitive, tuple(map(self.own, inputs)), outputs, attributes, device, user_line()))
        return outputs

    def own(self, tensor: Tensor) -> Tensor:
        """Refuses a tensor that has leaked from another trace."""
        return tensor if isinstance(tensor, GraphTensor) and tensor.graph is self else as_eager(tensor)

    def evaluate(self, tensor: Tensor) -> Tensor:
        """Compute a traced tensor eagerly, now, to be a variable's initial value."""
        needed, nodes = {self.own(tensor)}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or (
                node.primitive is ASSIGN and node.attributes["variable"] in needed
            ):
                needed.update(node.inputs, [node.attributes["variable"]] if node.primitive is READ else [])
                nodes.append(node)
        if not needed.isdisjoint(self.inputs):
            raise ValueError(
                f"The variable made at {user_line()} starts from a function's argument, which has no value while "
                "it is traced. Make the variable outside the function, or start it from a constant."
            )
        with scope(pending={}):  # earlier writes are seen, but it is the graph that will commit them
            return interpret(reversed(nodes), {}, [tensor])[0]


def interpret(nodes: Iterable[Node], feeds: Mapping[Tensor, Tensor], fetches: Sequence[Tensor]) -> list[Tensor]:
    """Run nodes one by one, each on its own device, and in sight of any tape."""
    values = dict(feeds)

    def value_of(tensor: Tensor) -> Tensor:
        return tensor if isinstance(tensor, EagerTensor) else values[tensor]

    for node in nodes:
        inputs = list(map(value_of, node.inputs))
        if node.primitive is READ:
            values[node.outputs[0]] = node.attributes["variable"].read_value()
        elif node.primitive is ASSIGN:
            node.attributes["variable"].assign(*inputs)
        else:
            with scope(device=node.device):
                values.update(zip(node.outputs, node.primitive.apply(*inputs, **node.attributes)))
    return list(map(value_of, fetches))
