"""The element types that kernels handle, by name."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Element(NamedTuple):
    numpy: np.dtype[Any]
    cuda: str  # its name in include/types.cuh
    kind: str  # "b"ool, signed "i"nteger, "u"nsigned integer or "f"loat
    wide: str  # the type its arithmetic is done in
    size: int


def _element(scalar: Any, cuda: str, kind: str, wide: str | None = None) -> tuple[str, Element]:
    dtype = np.dtype(scalar)
    return dtype.name, Element(dtype, cuda, kind, wide or dtype.name, dtype.itemsize)


ELEMENTS = dict(
    [
        _element(np.bool_, "bool", "b"),
        _element(np.int8, "i8", "i"),
        _element(np.int16, "i16", "i"),
        _element(np.int32, "i32", "i"),
        _element(np.int64, "i64", "i"),
        _element(np.uint8, "u8", "u"),
        _element(np.uint16, "u16", "u"),
        _element(np.uint32, "u32", "u"),
        _element(np.uint64, "u64", "u"),
        _element(np.float16, "f16", "f", "float32"),
        _element(ml_dtypes.bfloat16, "bf16", "f", "float32"),
        _element(np.float32, "float", "f"),
        _element(np.float64, "double", "f"),
    ]
)
_WIDE = {element.numpy: ELEMENTS[element.wide].numpy for element in ELEMENTS.values()}


def widen(array: Array) -> Array:
    """The array in the type its arithmetic is done in: 16-bit floats become float32."""
    return array.astype(_WIDE[array.dtype], copy=False)
