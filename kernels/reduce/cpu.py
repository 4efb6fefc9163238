"""The CPU twin of reduce.cu."""

import math
from typing import Any

import numpy as np

from ..dtypes import Array, widen


def identity(op: str, dtype: np.dtype[Any]) -> Any:
    """What reducing no elements gives, for a dtype that arithmetic is done in."""
    if op in ("sum", "mean"):
        return dtype.type(0)
    if dtype.kind == "b":
        return dtype.type(op == "min")
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(low if op == "max" else high)


def reduce(x: Array, *, out: Array, op: str, axes: tuple[int, ...]) -> None:
    x = widen(x)
    if op in ("max", "min"):
        out[...] = getattr(x, op)(axes, initial=identity(op, x.dtype))
        return
    # NumPy adds down columns one row after another, which float32 does not survive for long.
    total = x.sum(axes, np.float64 if x.dtype.kind == "f" else x.dtype)
    out[...] = total / np.float64(math.prod(x.shape[axis] for axis in axes)) if op == "mean" else total
