"""The ops that follow NumPy."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...kernels.dtypes import Array
from ...runtime import primitives as p
from ...runtime.convert import convert
from ...runtime.tensor import Tensor, Value
from ..symbolic import KerasTensor, recorded
from ..tf import arrays
from .promotion import promote

# fmt: off
__all__ = [
    "abs", "add", "all", "any", "arange", "argmax", "argmin", "broadcast_to", "cast", "ceil", "clip", "concatenate",
    "convert_to_numpy", "convert_to_tensor", "cos", "divide", "equal", "erf", "erfinv", "exp", "expand_dims", "floor",
    "floor_divide", "get_item", "greater", "greater_equal", "less", "less_equal", "log", "log1p", "logical_and",
    "logical_not", "logical_or", "matmul", "max", "maximum", "mean", "min", "minimum", "mod", "multiply", "negative",
    "not_equal", "ones", "ones_like", "power", "reshape", "rsqrt", "segment_sum", "shape", "sign", "sin", "sqrt",
    "square", "squeeze", "stack", "stop_gradient", "subtract", "sum", "take", "tanh", "transpose", "var", "where",
    "zeros", "zeros_like",
]
# fmt: on


def convert_to_tensor(x: Any, dtype: Any = None) -> Tensor:
    return convert(x) if dtype is None else p.cast(x, dtype)


def convert_to_numpy(x: Any) -> Array:
    return np.array(x)


def shape(x: Any) -> tuple[int | None, ...]:
    return tuple(x.shape if isinstance(x, Value | KerasTensor) else np.shape(x))


def _op(name: str, function: Callable[..., Tensor]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    return recorded(function)


def _unary(name: str, floating: bool = True) -> Callable[..., Any]:
    return _op(name, lambda x: getattr(p, name)(*promote(x, floating=floating)))


def _binary(name: str, floating: bool = False) -> Callable[..., Any]:
    return _op(name, lambda x1, x2: getattr(p, name)(*promote(x1, x2, floating=floating)))


negative, abs, sign = (_unary(name, floating=False) for name in ("negative", "abs", "sign"))
exp, log, log1p, sqrt, rsqrt, sin, cos = map(_unary, ["exp", "log", "log1p", "sqrt", "rsqrt", "sin", "cos"])
tanh, erf, erfinv, floor, ceil = map(_unary, ["tanh", "erf", "erfinv", "floor", "ceil"])
add, subtract, multiply, power, mod = map(_binary, ["add", "subtract", "multiply", "power", "mod"])
floor_divide, maximum, minimum = map(_binary, ["floor_divide", "maximum", "minimum"])
equal, not_equal, less, less_equal = map(_binary, ["equal", "not_equal", "less", "less_equal"])
greater, greater_equal = map(_binary, ["greater", "greater_equal"])
divide = _binary("divide", floating=True)
logical_not = _op("logical_not", lambda x: p.logical_not(p.cast(x, "bool")))
logical_and = _op("logical_and", lambda x1, x2: p.logical_and(p.cast(x1, "bool"), p.cast(x2, "bool")))
logical_or = _op("logical_or", lambda x1, x2: p.logical_or(p.cast(x1, "bool"), p.cast(x2, "bool")))
square = _op("square", lambda x: p.multiply(*promote(x) * 2))
clip = _op("clip", lambda x, x_min, x_max: arrays.clip_by_value(*promote(x, x_min, x_max)))
where = _op("where", lambda condition, x1, x2: p.where(p.cast(condition, "bool"), *promote(x1, x2)))

cast, get_item, stop_gradient = recorded(p.cast), recorded(p.get_item), recorded(p.stop_gradient)
expand_dims, squeeze, transpose, broadcast_to = map(recorded, [p.expand_dims, p.squeeze, p.transpose, p.broadcast_to])
reshape = _op("reshape", lambda x, newshape: p.reshape(x, newshape))
concatenate = _op("concatenate", lambda xs, axis=0: p.concatenate(promote(*xs), axis))
stack = _op("stack", lambda x, axis=0: p.stack(promote(*x), axis))
zeros_like = _op("zeros_like", lambda x, dtype=None: arrays.zeros_like(x, dtype))
ones_like = _op("ones_like", lambda x, dtype=None: arrays.ones_like(x, dtype))

max = _op("max", lambda x, axis=None, keepdims=False: p.reduce("max", x, axis, keepdims))
min = _op("min", lambda x, axis=None, keepdims=False: p.reduce("min", x, axis, keepdims))
any = _op("any", lambda x, axis=None, keepdims=False: p.reduce("max", p.cast(x, "bool"), axis, keepdims))
all = _op("all", lambda x, axis=None, keepdims=False: p.reduce("min", p.cast(x, "bool"), axis, keepdims))
argmax = _op("argmax", lambda x, axis=None, keepdims=False: _arg_reduce("max", convert(x), axis, keepdims))
argmin = _op("argmin", lambda x, axis=None, keepdims=False: _arg_reduce("min", convert(x), axis, keepdims))


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    return p.fill(shape, 0, dtype or "float32")


def ones(shape: Any, dtype: Any = None) -> Tensor:
    return p.fill(shape, 1, dtype or "float32")


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    return arrays.range(start, stop, 1 if step is None else step, dtype)


def _arg_reduce(op: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    found = p.arg_reduce(op, p.reshape(x, -1) if axis is None else x, axis or 0, "int32")
    return p.expand_dims(found, range(x.ndim) if axis is None else axis) if keepdims else found


@recorded
def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Bools and narrow integers are added as int32."""
    x = convert(x)
    return p.reduce("sum", x if x.dtype.is_floating or x.dtype.size > 2 else p.cast(x, "int32"), axis, keepdims)


@recorded
def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return p.reduce("mean", promote(x, floating=True)[0], axis, keepdims)


@recorded
def var(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """From the deviations, which a large mean does not spoil."""
    x = convert(promote(x, floating=True)[0])
    wide = p.cast(x, x.dtype.wide)
    deviations = wide - p.reduce("mean", wide, axis, True)
    return p.cast(p.reduce("mean", deviations * deviations, axis, keepdims), x.dtype)


@recorded
def matmul(x1: Any, x2: Any) -> Tensor:
    """A vector counts as a row on the left and as a column on the right."""
    a, b = map(convert, promote(x1, x2))
    product = p.matmul(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    return p.squeeze(product, [axis for axis, operand in [(-2, a), (-1, b)] if operand.ndim == 1])


@recorded
def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    return p.gather(p.reshape(x, -1) if axis is None else x, indices, axis or 0, op="take", wrap=True)


@recorded
def segment_sum(data: Any, segment_ids: Sequence[int], num_segments: int | None = None, sorted: bool = False) -> Tensor:
    """Sorted ids need no other path."""
    if num_segments is None:
        num_segments = builtins.max(0, int(p.reduce("max", segment_ids)) + 1)
    return p.segment_sum(data, segment_ids, num_segments)
