"""Functions whose gradient is not that of their ops: the user's own, or one that computes them again."""

import inspect
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import nest
from .. import primitives as p
from ..context import scope, state
from ..convert import convert
from ..devices import current_device
from ..errors import InvalidArgumentError, ShapeError
from ..primitives.primitive import Primitive, unseen
from ..tape import Recorder
from ..tensor import Tensor, Value
from ..variable import Variable
from .agreement import as_tensors
from .closure import Closure, refilled, trace_body
from .graph import Graph, GraphTensor, Node
from .program import Gradients, call, pull_back

# Its inputs are the results, what a traced `backward` has captured, and the tensors that it gives gradients for.
CUSTOM_GRADIENT = Primitive("custom_gradient", run=lambda *inputs, results, saved, backward: inputs[:results])
CUSTOM_GRADIENT.shape_rule(lambda *inputs, results, saved, backward: inputs[:results])


@CUSTOM_GRADIENT.joint_gradient
def _custom_gradient(
    wanted: Sequence[int],
    dys: Gradients,
    ys: Sequence[Tensor],
    *inputs: Tensor,
    results: int,
    saved: int,
    backward: Any,
) -> Gradients:
    if wanted[-1] < (first := results + saved):
        return [None] * len(wanted)
    given = [*(p.zeros_like(y) if dy is None else dy for y, dy in zip(ys, dys)), *inputs[results:first]]
    found = call(backward, given) if isinstance(backward, Graph) else backward(*given)
    return [None if index < first else found[index - first] for index in wanted]


class _TrainableReads(Recorder):
    def __init__(self) -> None:
        self.reads: dict[Variable, Tensor] = {}

    def record_read(self, variable: Variable, tensor: Tensor) -> None:
        if variable.trainable and variable.dtype.is_floating:
            self.reads.setdefault(variable, tensor)


def with_custom_gradient(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Tapes see the function's own ops too, because a second gradient passes through what the first one uses."""
    who = f"custom_gradient {getattr(function, '__qualname__', '')}".strip()
    args, watcher = nest.map_structure(lambda x: convert(x) if isinstance(x, Variable) else x, args), _TrainableReads()
    is_watched = bool(state.graph or state.tapes)
    with scope(tapes=(*state.tapes, watcher) if is_watched else ()):
        returned = function(*args, **kwargs)
    if not (isinstance(returned, tuple | list) and len(returned) == 2 and callable(returned[1])):
        raise TypeError(f"{who}: expected it to return (result, gradient function), but got {type(returned).__name__}.")
    result = as_tensors(who, returned[0])
    if not is_watched:
        return result

    ys = [y for y in nest.flatten(result) if y is not None]
    xs = [*nest.flatten(args), *watcher.reads.values()]
    backward: Any = _checked_backward(who, returned[1], xs, list(watcher.reads))
    xs, saved = [x for x in xs if _is_float(x)], list[Tensor]()
    if state.graph:
        opened, found = trace_body(backward, [y.spec for y in ys])
        closure = Closure(opened, over_variables=False)  # it reads and writes them when the gradient is computed
        backward, saved, xs = closure.bodies[0], closure.captured, [x for x, dx in zip(xs, found) if dx is not None]
    return refilled(
        result, CUSTOM_GRADIENT.apply(*ys, *saved, *xs, results=len(ys), saved=len(saved), backward=backward)
    )


def _is_float(x: Any) -> bool:
    return isinstance(x, Value) and x.dtype.is_floating


def _checked_backward(
    who: str, gradient: Callable[..., Any], xs: list[Any], variables: list[Variable]
) -> Callable[..., Gradients]:
    """From the user's gradient function, one that gives a gradient or None for each float tensor of `xs`."""
    parameters = inspect.signature(gradient).parameters if variables else {}
    if variables and not any(name == "variables" or q.kind is q.VAR_KEYWORD for name, q in parameters.items()):
        raise TypeError(
            f"{who} uses the variable '{variables[0].name}', so its gradient function must take `variables=None`, "
            "and return (gradients of the arguments, gradients of the variables)."
        )

    def backward(*dys: Tensor) -> Gradients:
        found: Any = gradient(*dys, variables=variables) if variables else (gradient(*dys), [])
        if not isinstance(found, tuple | list) or len(found) != 2:
            raise TypeError(
                f"{who}: with `variables`, expected (gradients of the arguments, gradients of the variables)."
            )
        for noun, count, part in zip(("argument", "variable"), (len(xs) - len(variables), len(variables)), found):
            if len(nest.flatten(part)) != count and (count or part is not None):
                raise InvalidArgumentError(
                    f"{who}: expected {count} gradients, one for each {noun}, but got {len(nest.flatten(part))}. "
                    "Give None for one that has none."
                )
        dxs = nest.flatten(found)[-len(xs) :]
        return [dx if dx is None else _gradient_like(who, x, dx) for x, dx in zip(xs, dxs) if _is_float(x)]

    return backward


def _gradient_like(who: str, x: Tensor, gradient: Any) -> Tensor:
    dx = convert(gradient, x.dtype, who)
    if dx.shape != x.shape:
        raise ShapeError(f"{who}: a gradient must have its input's shape, {x.shape}, but has {dx.shape}.")
    return dx


# The same value under another name, so that no pass takes a recomputation for the first computation and merges them.
BARRIER = Primitive("barrier", view=lambda plan, x: x)
BARRIER.shape_rule(lambda x: x)
BARRIER.gradient(lambda index, dy, y, x: dy)

RECOMPUTE = Primitive("recompute_grad", run=lambda *inputs, body: call(body, inputs), stateful=True)
RECOMPUTE.shape_rule(lambda *inputs, body: [y.spec for y in body.outputs])


@RECOMPUTE.joint_gradient
def _recompute(wanted: Sequence[int], dys: Gradients, ys: Sequence[Tensor], *inputs: Tensor, body: Graph) -> Gradients:
    """The body is pure, and the random state is among its inputs, so it draws what it drew before."""
    return pull_back(body, [BARRIER(x) if x.shape.num_elements() else x for x in inputs], wanted, dys)


class _Journal(Recorder):
    """Writes eager ops down as a closed graph. It holds the tensors that they take from outside, and no others."""

    def __init__(self, tapes: Sequence[Recorder]) -> None:
        self.graph, self.inputs, self._tapes = Graph(), list[Tensor](), tapes
        self._stand_ins: dict[int, tuple[weakref.ref[Tensor], Tensor]] = {}

    def stand_in(self, tensor: Tensor) -> Tensor:
        known = self._stand_ins.get(id(tensor))
        if not known or known[0]() is not tensor:  # a dead tensor's id may be used again
            known = self._stand_ins[id(tensor)] = weakref.ref(tensor), self.graph.placeholder(tensor.spec)
            self.inputs.append(tensor)
        return known[1]

    def record_read(self, variable: Variable, tensor: Tensor) -> None:
        for tape in self._tapes:
            tape.record_read(variable, tensor)

    def record(
        self, primitive: Primitive, inputs: Sequence[Tensor], outputs: Sequence[Tensor], attributes: Mapping[str, Any]
    ) -> None:
        device = current_device()
        made = tuple(GraphTensor(y.spec, device, self.graph) for y in outputs)
        self.graph.nodes.append(Node(primitive, tuple(map(self.stand_in, inputs)), made, attributes, device))
        self._stand_ins.update((id(y), (weakref.ref(y), stand_in)) for y, stand_in in zip(outputs, made))


def with_recomputed_gradient(function: Callable[[], Any]) -> Any:
    """Python runs once, and its ops run again, so that modes and branches are the same both times."""
    if state.graph:
        opened, result = trace_body(lambda: as_tensors("recompute_grad", function()), [])
        closure = Closure(opened)
        return refilled(result, closure.results(RECOMPUTE.apply(*closure.inputs([]), body=closure.bodies[0])))
    journal = _Journal(state.tapes)
    with scope(tapes=(journal,) if state.tapes else ()):
        result = as_tensors("recompute_grad", function())
    ys = [y for y in nest.flatten(result) if y is not None]
    journal.graph.outputs = list(map(journal.stand_in, ys))
    ys = list(map(unseen, ys))
    for tape in state.tapes:
        tape.record(RECOMPUTE, journal.inputs, ys, {"body": journal.graph})
    return refilled(result, ys)
