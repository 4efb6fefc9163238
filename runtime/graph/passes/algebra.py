"""Rewrites of elementwise ops that change no bit of any number.

So `x * 0` stays, because of NaN and infinity, and so does `x + 0.0`, which turns -0.0 into 0.0.
The one exception: the CPU's arithmetic takes a subnormal number for zero, and an op that is dropped passes it on.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....kernels.operand import Shape
from ...dtypes import DTYPES, DType
from ...primitives.primitive import PRIMITIVES, broadcast_shapes
from ...tensor import EagerTensor, Spec, Tensor
from ..calls import Argument, Call, Literal
from ..graph import GraphTensor, Node
from .rewriting import Rewriter, rewrite
from .step import Step
from .views import VIEWS

_BROADCAST = PRIMITIVES["broadcast_to"]

_SMALLEST_NORMAL = 2.0**-126

# IEEE 754 fixes their results, so NumPy's are every device's.
_EXACT: dict[str, Callable[..., Any]] = {
    "negative": np.negative,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
}


def simplify_algebra(step: Step) -> Step:
    return rewrite(step, _Algebra().simplify)


class _Algebra:
    def __init__(self) -> None:
        self._literals: dict[Tensor, Literal] = {}  # of the tensors whose elements are all one known number

    def _literal(self, x: Argument) -> Literal | None:
        if not isinstance(x, Tensor):
            return x
        if isinstance(x, EagerTensor) and x not in self._literals and math.prod(x.shape) == 1:
            self._literals[x] = Literal.constant(x.numpy(), x.dtype)
        return self._literals.get(x)

    def simplify(self, node: Node, rewriter: Rewriter) -> Sequence[Tensor]:
        if node.primitive.name in VIEWS and (literal := self._literal(node.inputs[0])):
            self._literals[node.outputs[0]] = literal
        if (call := Call.of(node)) is None or call.op == "iota":
            return rewriter.keep(node)
        y = node.outputs[0]
        arguments = tuple(self._literal(x) or _without_broadcast(x, rewriter) for x in call.arguments)
        simpler = call._replace(arguments=arguments)
        result = _same_value(simpler, rewriter) if simpler.tensors else _computed(simpler)
        if isinstance(result, Tensor):
            return [_broadcast(result, y.shape, node, rewriter)]
        if result is not None:
            self._literals[y] = result
            simpler = Call("fill", call.dtype, (result,))
        elif not simpler.tensors:
            return rewriter.keep(node)  # only the device can compute it, so it is left to constant folding
        elif broadcast_shapes(call.op, *(x.shape for x in simpler.tensors)) != y.shape:
            # A fill or a broadcast gave the shape, so a view of one operand has to give it now.
            place = next(place for place, x in enumerate(arguments) if isinstance(x, Tensor))
            whole = _broadcast(simpler.tensors[0], y.shape, node, rewriter)
            simpler = simpler._replace(arguments=(*arguments[:place], whole, *arguments[place + 1 :]))
        if simpler.op == call.op and all(new is old for new, old in zip(simpler.arguments, call.arguments)):
            return rewriter.keep(node)
        return rewriter.keep(dataclasses.replace(node, inputs=simpler.tensors, attributes=simpler.attributes(y.shape)))


def _without_broadcast(x: Argument, rewriter: Rewriter) -> Argument:
    before = rewriter.producers.get(x) if isinstance(x, Tensor) else None
    return before.inputs[0] if before and before.primitive is _BROADCAST else x


def _broadcast(x: Tensor, shape: Shape, node: Node, rewriter: Rewriter) -> Tensor:
    if x.shape == shape:
        return x
    like = node.outputs[0]
    assert isinstance(like, GraphTensor)
    y = GraphTensor(Spec(shape, x.dtype), node.device, like.graph)
    return rewriter.keep(Node(_BROADCAST, (x,), (y,), {"shape": tuple(shape)}, node.device, node.line))[0]


def _computed(call: Call) -> Literal | None:
    """The value of a call on literals alone, if it is the same on every device."""
    literals = [x for x in call.arguments if not isinstance(x, Tensor)]
    dtype, values = DTYPES[call.dtype], [x.value for x in literals]
    if call.op == "fill":
        return literals[0]
    if not dtype.is_floating or (call.op != "cast" and call.op not in _EXACT):
        return None
    with np.errstate(all="ignore"):
        result = Literal.constant(values[0] if call.op == "cast" else _EXACT[call.op](*values), dtype)
    # Devices differ in whether a cast rounds once or twice, in a NaN's bits, and in what a subnormal counts as.
    if call.op == "cast" and result.value.item() != values[0].item():
        return None
    return result if all(x == 0 or abs(x.item()) >= _SMALLEST_NORMAL for x in (*values, result.value)) else None


def _same_value(call: Call, rewriter: Rewriter) -> Argument | None:
    """What the call's result equals, apart from broadcasting."""
    op, first, last = call.op, call.arguments[0], call.arguments[-1]
    if op == "where" and not isinstance(first, Tensor):
        return call.arguments[1 if first.value else 2]
    if op in _NEUTRAL and _is(last, _NEUTRAL[op]):
        return first
    if op in ("add", "multiply") and _is(first, _NEUTRAL[op]):
        return last
    if op in ("negative", "logical_not", "cast") and isinstance(first, Tensor):
        inner = Call.of(before) if (before := rewriter.producers.get(first)) else None
        if inner and inner.op == op and (x := inner.arguments[0]).dtype == call.dtype:
            return x if _holds_all(first.dtype, DTYPES[x.dtype]) else None
    return None


_NEUTRAL = {"multiply": 1.0, "divide": 1.0, "add": -0.0, "subtract": 0.0}  # as the second operand


def _is(x: Argument, number: float) -> bool:
    if isinstance(x, Tensor) or x.value != number:
        return False
    return not DTYPES[x.dtype].is_floating or math.copysign(1, x.value) == math.copysign(1, number)


def _holds_all(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` comes back from a cast to `wide`."""
    if wide is narrow or narrow.is_bool:
        return True
    if narrow.is_floating:
        return wide.is_floating and wide.size > narrow.size
    if wide.is_floating:
        return wide.element.precision >= 8 * narrow.size
    return wide.is_integer and wide.size >= narrow.size  # a change of sign wraps, and wraps back
