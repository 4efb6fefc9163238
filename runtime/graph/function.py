"""`function`: trace once for each signature, then run the whole graph as one step."""

import collections
import functools
import threading
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ...kernels import debug
from .. import nest
from ..context import scope, state
from ..convert import convert
from ..devices import CPU, current_device
from ..devices.device import Device, Region
from ..errors import UnimplementedError
from ..execution import eager
from ..settings import settings
from ..tensor import EagerTensor, Storage, Tensor, Value
from ..variable import Variable, whole_step
from .graph import Graph, interpret
from .lowering import lower
from .passes import configuration, optimize, resolve_state

_MOST_TRACES = 64


class CompiledGraph:
    """A graph that lies wholly on one device, as one executable."""

    def __init__(self, graph: Graph, device: Device) -> None:
        step = optimize(resolve_state(graph), device)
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


class Trace:
    """What one call of a Python function did."""

    def __init__(self, python_function: Callable[..., Any], arguments: Any, leaves: list[Any]) -> None:
        self.graph = graph = Graph()
        self._device = current_device()
        with scope(graph=graph, tapes=(), pending=None):
            stand_ins = [graph.placeholder(x.spec) if isinstance(x, Tensor) else x for x in leaves]
            args, kwargs = nest.pack_sequence_as(arguments, stand_ins)
            self._result = nest.map_structure(_as_result, python_function(*args, **kwargs))
        self._result_leaves = nest.flatten(self._result)
        graph.outputs = [graph.own(y) for y in self._result_leaves if isinstance(y, Tensor)]
        self._compiled: tuple[object, CompiledGraph | None] = None, None

    @property
    def compiled(self) -> CompiledGraph | None:
        """Compiled again once the choice of passes has changed."""
        if self._compiled[0] is not (chosen := configuration()):
            self._compiled = chosen, self._compile()
        return self._compiled[1]

    def _compile(self) -> CompiledGraph | None:
        """None if the graph spans devices."""
        device, *others = {node.device for node in self.graph.nodes} or [self._device]
        return None if others else CompiledGraph(self.graph, device)

    def __call__(self, inputs: list[Tensor]) -> Any:
        # A tape has to see each op, and an enclosing eager step has to hold back each write.
        if not state.tapes and state.pending is None and self.compiled:
            outputs = iter(self.compiled(list(map(eager.as_eager, inputs))))
        else:
            with whole_step():
                outputs = iter(interpret(self.graph.nodes, dict(zip(self.graph.inputs, inputs)), self.graph.outputs))
        leaves = [next(outputs) if isinstance(leaf, Tensor) else leaf for leaf in self._result_leaves]
        return nest.pack_sequence_as(self._result, leaves)


def _as_result(leaf: Any) -> Any:
    return convert(leaf) if isinstance(leaf, Value | np.ndarray | np.number | np.bool_ | int | float) else leaf


def _as_argument(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray | np.number | np.bool_):
        return leaf
    with scope(device=CPU):  # a graph uploads it straight to where it is read
        return convert(leaf, op="function")


class _ByIdentity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value


def _key_of(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf.spec
    if isinstance(leaf, float):
        return float, leaf.hex()  # tells -0.0 from 0.0, and finds NaN again
    return (type(leaf), leaf) if isinstance(leaf, Hashable) and not isinstance(leaf, Variable) else _ByIdentity(leaf)


class Function:
    """Traces for each new combination of tensor shapes and dtypes, Python values, and device."""

    def __init__(self, python_function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self._traces: collections.OrderedDict[Hashable, Trace] = collections.OrderedDict()
        self._lock = threading.RLock()

    def __get__(self, instance: object, owner: type | None = None) -> "Function":
        """As a method, it has separate traces for each object, which go when the object does."""
        if instance is None:
            return self
        bound: dict[Function, Function] = vars(instance).setdefault("_traced_methods", {})
        if self not in bound:
            bound[self] = Function(types.MethodType(self.python_function, instance))
        return bound[self]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Function":
        import copy

        is_bound = isinstance(self.python_function, types.MethodType)
        return Function(copy.deepcopy(self.python_function, memo)) if is_bound else self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if state.graph:
            args, kwargs = nest.map_structure(_as_argument, (args, kwargs))
            return self.python_function(*args, **kwargs)
        trace, inputs = self.trace_for(*args, **kwargs)
        return trace(inputs)

    def trace_for(self, /, *args: Any, **kwargs: Any) -> tuple[Trace, list[Tensor]]:
        """The trace that these arguments would run, and its inputs."""
        leaves = list(map(_as_argument, nest.flatten((args, kwargs))))
        key = (
            nest.outline((args, kwargs)),
            current_device(),
            settings.tf32,
            state.autocast,
            state.training,
            *map(_key_of, leaves),
        )
        with self._lock:
            if key not in self._traces:
                self._report_trace(key)
                self._traces[key] = Trace(self.python_function, (args, kwargs), leaves)
                if len(self._traces) > _MOST_TRACES:
                    self._traces.popitem(last=False)
            self._traces.move_to_end(key)
            return self._traces[key], [leaf for leaf in leaves if isinstance(leaf, Tensor)]

    def _report_trace(self, key: tuple[Hashable, ...]) -> None:
        if debug.LEVEL:
            latest: Any = next(reversed(self._traces), ())
            changes = [f"{old} became {new}" for old, new in zip(latest, key) if old != new]
            name = getattr(self.python_function, "__qualname__", self.python_function)
            debug.report(1, f"tracing {name}: {'; '.join(changes) or 'first call'}")


def function(
    func: Callable[..., Any] | None = None,
    input_signature: None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
) -> Any:
    """Make a Python function run as one graph, whose variable writes commit whole or not at all.

    Every graph is compiled, and for concrete shapes, so `autograph`, `jit_compile` and `reduce_retracing` are hints
    that have nothing to change.
    """
    if input_signature is not None:
        raise UnimplementedError("function: `input_signature` is not supported. Leave it out; shapes are inferred.")
    if func is not None and not callable(func):
        raise TypeError(f"function: expected something callable, but got {type(func).__name__}.")
    return Function if func is None else Function(func)
