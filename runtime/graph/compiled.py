"""A graph with no host op, on one device, as one executable."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ..devices import CPU
from ..devices.device import Device, Region
from ..execution import eager
from ..primitives.primitive import Primitive
from ..tensor import EagerTensor, Storage, Tensor, Value
from ..variable import Variable
from .graph import ASSIGN, Graph, interpret
from .lowering import lower
from .passes import optimize, resolve_state


class _Inlining(Graph):
    def add(self, primitive: Primitive, inputs: Sequence[Tensor], attributes: Mapping[str, Any]) -> tuple[Tensor, ...]:
        if primitive.run and not primitive.splits:
            return tuple(primitive.run(*inputs, **attributes))
        return super().add(primitive, inputs, attributes)


def inlined(graph: Graph, held: Sequence[Variable] = ()) -> Graph:
    """With scans unrolled, and the like. It starts by assigning each `held` variable from one more input."""
    if not held and not any(node.primitive.run for node in graph.nodes):
        return graph
    flat = _Inlining()
    with flat.tracing():
        feeds = {x: flat.placeholder(x.spec) for x in graph.inputs}
        for variable in held:
            flat.assign(variable, flat.placeholder(variable.spec))
        flat.outputs = interpret(graph.nodes, feeds, graph.outputs)
    return flat


def written_by(graph: Graph) -> list[Variable]:
    return list({node.attributes["variable"]: None for node in graph.nodes if node.primitive is ASSIGN})


class CompiledGraph:
    """It can be a part of a longer step. The pending value of each `held` variable is then one more input, and
    unless it `commits`, the new value of each variable that it writes is one more output.
    """

    def __init__(self, graph: Graph, device: Device, held: Sequence[Variable] = (), commits: bool = True) -> None:
        step = resolve_state(inlined(graph, held))
        if not commits:
            outputs = [*step.outputs, *(step.writes[variable] for variable in written_by(graph))]
            step = dataclasses.replace(step, outputs=outputs, writes={})
        step = optimize(step, device)
        self.device = device
        self.executable, fixed = lower(step, device.target)
        self._written = list(step.writes)
        self._specs = [y.spec for y in step.outputs]
        self._regions = {buffer: self._fixed_region(value) for value, buffer in fixed.items()}

    def _fixed_region(self, value: Value) -> Region:
        if isinstance(value, Variable):
            return Region(value.home, 0)
        assert isinstance(value, EagerTensor)
        if value.ticket:
            value.ticket.redeem()
        captured = value.on(self.device)
        is_settled = captured.layout.is_contiguous and not captured.offset and not captured.storage.is_lent
        return (captured if is_settled else eager.duplicate(captured)).region

    def __call__(self, inputs: Sequence[EagerTensor]) -> list[Tensor]:
        device = self.device
        feeds = [self._feed(x) for x in inputs]
        with device.lock:
            for variable in self._written:
                variable.recall_snapshots()
            results = [device.allocate(buffer.nbytes) for buffer in self.executable.fetches]
            device.call(self.executable, self._regions, [x.region for x in feeds], results)
        ticket = device.latest_ticket()
        return [EagerTensor(spec, device, Storage(y), ticket=ticket) for spec, y in zip(self._specs, results)]

    def _feed(self, x: EagerTensor) -> EagerTensor:
        x = x if x.placement is CPU and not x.storage.is_lent else x.on(self.device)
        return x if x.layout.is_contiguous else eager.duplicate(x)
