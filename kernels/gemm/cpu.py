"""The CPU twin of the GEMM kernels."""

import numpy as np

from ..dtypes import Array, widen


def matmul(a: Array, b: Array, *, out: Array, tf32: bool) -> None:
    """`tf32` only permits less precision, so the CPU ignores it."""
    a, b = widen(a), widen(b)
    if out.dtype == a.dtype:
        np.matmul(a, b, out=out)
    else:
        out[...] = a @ b
