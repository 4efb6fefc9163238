"""The dtype in which keras.ops computes when operands differ."""

import functools
from typing import Any

import numpy as np

from ...runtime import primitives as p
from ...runtime.convert import dtype_of
from ...runtime.dtypes import DTYPES, DType, as_dtype
from ...runtime.tensor import Value

_FLOAT32 = DTYPES["float32"]


def _join(a: DType, b: DType) -> DType:
    """A float beats any integer, whatever their widths."""
    if a.is_floating != b.is_floating:
        return a if a.is_floating else b
    if a.is_floating and a != b:
        return max(a, b, _FLOAT32, key=lambda dtype: dtype.size)
    return a if a == b else as_dtype(np.promote_types(a.numpy, b.numpy))


def promote(*values: Any, floating: bool = False) -> list[Any]:
    """Operands that a primitive accepts together. Python numbers and the host's float64 never widen a tensor."""
    numbers = [value for value in values if isinstance(value, int | float)]
    firm = [(value, dtype_of(value, "keras.ops")) for value in values if not isinstance(value, int | float)]
    has_tensor = any(isinstance(value, Value) for value in values)
    soft = [dtype for value, dtype in firm if has_tensor and dtype == "float64" and not isinstance(value, Value)]
    found = [dtype for value, dtype in firm if isinstance(value, Value) or dtype not in soft]
    dtype = functools.reduce(_join, found or [dtype_of(number, "keras.ops") for number in numbers])
    if not dtype.is_floating and (floating or soft or any(isinstance(number, float) for number in numbers)):
        dtype = _FLOAT32
    elif dtype.is_bool and any(not isinstance(number, bool) for number in numbers):
        dtype = DTYPES["int32"]
    return [value if firm and isinstance(value, int | float) else p.cast(value, dtype) for value in values]
