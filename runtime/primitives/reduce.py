"""Reductions."""

import math
from typing import Any

from ...kernels import reduce as kernels
from ...kernels.operand import Shape
from ..convert import convert
from ..errors import ShapeError
from ..tensor import Spec, Tensor
from .elementwise import cast, iota, not_equal, where
from .layout import broadcast_to, expand_dims, reshape, stop_gradient
from .primitive import Primitive, as_ints, normalize_axis, require_kind

_reduce = Primitive("reduce", kernel=kernels.reduce)


@_reduce.shape_rule
def _reduce_shape(x: Spec, *, op: str, axes: tuple[int, ...]) -> Spec:
    return Spec(tuple(side for axis, side in enumerate(x.shape) if axis not in axes), x.dtype)


@_reduce.gradient
def _reduce_gradient(index: int, dy: Tensor, y: Tensor, x: Tensor, *, op: str, axes: tuple[int, ...]) -> Tensor:
    dy = expand_dims(dy, axes)
    if op == "sum":
        return broadcast_to(dy, x.shape)
    # A count can overflow a 16-bit float, or round in one.
    wide = x.dtype.wide
    if op == "mean":
        return broadcast_to(cast(cast(dy, wide) / math.prod(x.shape[axis] for axis in axes), x.dtype), x.shape)
    chosen = x == expand_dims(y, axes)
    return where(chosen, cast(cast(dy, wide) / reduce("sum", cast(chosen, wide), axes, True), x.dtype), 0)


def reduce(op: str, x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`op` is "sum", "mean", "max" or "min". On bools, "max" is any and "min" is all."""
    x, name = convert(x), f"reduce_{op}"
    given = range(x.ndim) if axis is None else as_ints(name, "axis", axis)
    axes = tuple(sorted({normalize_axis(name, a, x.ndim) for a in given}))
    if len(axes) < len(given):
        raise ShapeError(f"{name}: `axis` names an axis of shape {x.shape} twice: {axis}.")
    if op in ("sum", "mean"):
        require_kind(name, x.dtype, "fiu")
    if op == "mean" and x.dtype.is_integer:  # truncated, as in TensorFlow
        total = reduce("sum", cast(x, "int64"), axes, keepdims)
        count = math.prod(x.shape[a] for a in axes)
        return cast(where(total < 0, -(-total // count), total // count), x.dtype)
    y = _reduce(x, op=op, axes=axes) if axes else x
    return expand_dims(y, axes) if keepdims else y


def sum_to_shape(x: Tensor, shape: Shape) -> Tensor:
    """The transpose of broadcasting."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + tuple(shape)
    return reshape(reduce("sum", x, [axis for axis, side in enumerate(x.shape) if side != padded[axis]]), shape)


def arg_reduce(op: str, x: Any, axis: Any, dtype: Any) -> Tensor:
    """The first position of the "max" or "min", where a NaN beats everything."""
    x = stop_gradient(x)
    axis = normalize_axis(f"arg{op}", axis, x.ndim)
    if not (length := x.shape[axis]):
        raise ShapeError(f"arg{op}: axis {axis} of shape {x.shape} is empty, so it has no {op}.")
    positions = reshape(iota(length, "int32" if length < 2**31 else "int64"), [-1] + [1] * (x.ndim - axis - 1))
    best = (x == reduce(op, x, axis, keepdims=True)) | not_equal(x, x)
    return cast(reduce("min", where(best, positions, length), axis), dtype)
