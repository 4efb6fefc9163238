"""Arithmetic and reductions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...runtime import primitives as p
from ...runtime.convert import convert
from ...runtime.errors import ShapeError
from ...runtime.primitives.primitive import require_kind
from ...runtime.tensor import Tensor
from .arrays import Name

# fmt: off
__all__ = [
    "abs", "add", "add_n", "argmax", "argmin", "ceil", "cos", "divide", "equal", "erf", "erfinv", "exp", "floor",
    "floordiv", "floormod", "greater", "greater_equal", "less", "less_equal", "log", "log1p", "logical_and",
    "logical_not", "logical_or", "maximum", "minimum", "multiply", "negative", "not_equal", "pow", "reduce_all",
    "reduce_any", "reduce_max", "reduce_mean", "reduce_min", "reduce_sum", "round", "rsqrt", "sigmoid", "sign", "sin",
    "sqrt", "square", "subtract", "tanh", "unsorted_segment_sum",
]
# fmt: on


def _unary(op: Callable[[Any], Tensor]) -> Callable[..., Tensor]:
    return lambda x, name=None: op(x)


def _binary(op: Callable[[Any, Any], Tensor]) -> Callable[..., Tensor]:
    return lambda x, y, name=None: op(x, y)


negative, abs, sign, logical_not = map(_unary, [p.negative, p.abs, p.sign, p.logical_not])
exp, log, log1p, sqrt, rsqrt, sin, cos = map(_unary, [p.exp, p.log, p.log1p, p.sqrt, p.rsqrt, p.sin, p.cos])
tanh, sigmoid, erf, erfinv = map(_unary, [p.tanh, p.sigmoid, p.erf, p.erfinv])
floor, ceil, round = map(_unary, [p.floor, p.ceil, p.round])
add, subtract, multiply, divide, pow = map(_binary, [p.add, p.subtract, p.multiply, p.divide, p.power])
floordiv, floormod, maximum, minimum = map(_binary, [p.floor_divide, p.mod, p.maximum, p.minimum])
equal, not_equal, less, less_equal = map(_binary, [p.equal, p.not_equal, p.less, p.less_equal])
greater, greater_equal = map(_binary, [p.greater, p.greater_equal])
logical_and, logical_or = map(_binary, [p.logical_and, p.logical_or])


def square(x: Any, name: Name = None) -> Tensor:
    tensor = convert(x)
    return tensor * tensor


def add_n(inputs: Sequence[Any], name: Name = None) -> Tensor:
    terms = list(map(convert, inputs))
    if len({term.shape for term in terms}) != 1:
        raise ShapeError(f"add_n: expected one or more tensors of one shape, but got {[term.shape for term in terms]}.")
    return functools.reduce(p.add, terms)


def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, *, name: Name = None) -> Tensor:
    return p.matmul(a, b, transpose_a, transpose_b)


def _reduction(public_name: str, op: str, kinds: str) -> Callable[..., Tensor]:
    def reduce(input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Name = None) -> Tensor:
        x = convert(input_tensor)
        require_kind(public_name, x.dtype, kinds)
        return p.reduce(op, x, axis, keepdims)

    return reduce


reduce_sum, reduce_mean, reduce_max, reduce_min = (
    _reduction(f"reduce_{op}", op, "fiu") for op in ("sum", "mean", "max", "min")
)
reduce_any, reduce_all = _reduction("reduce_any", "max", "b"), _reduction("reduce_all", "min", "b")


def argmax(input: Any, axis: int | None = None, output_type: Any = "int64", name: Name = None) -> Tensor:
    return p.arg_reduce("max", input, axis or 0, output_type)


def argmin(input: Any, axis: int | None = None, output_type: Any = "int64", name: Name = None) -> Tensor:
    return p.arg_reduce("min", input, axis or 0, output_type)


def unsorted_segment_sum(data: Any, segment_ids: Any, num_segments: int, name: Name = None) -> Tensor:
    return p.segment_sum(data, segment_ids, int(num_segments), "unsorted_segment_sum")
