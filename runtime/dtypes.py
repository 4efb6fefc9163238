"""Tensors' element types."""

from typing import Any

import numpy as np

from ..kernels.dtypes import ELEMENTS
from .errors import DTypeError


class DType(str):
    """Equal to its name, so it serves where TensorFlow has a DType and where Keras has a string."""

    def __init__(self, name: str) -> None:
        element = ELEMENTS[name]
        self.name = str.__str__(self)
        self.as_numpy_dtype = element.numpy.type
        self.dtype = element.numpy  # the attribute by which np.dtype() knows an object
        self.kind = element.kind
        self.size = element.size
        self.is_floating = element.kind == "f"
        self.is_integer = element.kind in "iu"
        self.is_bool = element.kind == "b"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


DTYPES = {name: DType(name) for name in ELEMENTS}
_SPELLINGS: dict[Any, DType] = {
    **{spelling: dtype for dtype in DTYPES.values() for spelling in (dtype.name, dtype.dtype, dtype.as_numpy_dtype)},
    **dict.fromkeys([float, "float"], DTYPES["float32"]),
    **dict.fromkeys([int, "int"], DTYPES["int64"]),
    "half": DTYPES["float16"],
    "double": DTYPES["float64"],
    bool: DTYPES["bool"],
}


def as_dtype(type_value: Any) -> DType:
    """From a name, a NumPy type or a Python type."""
    try:
        return _SPELLINGS[type_value]
    except (KeyError, TypeError):
        raise DTypeError(f"A dtype must be one of {', '.join(DTYPES)}, but got {type_value!r}.") from None


def of_array(array: np.ndarray[Any, Any]) -> DType:
    """Whatever its byte order."""
    return _SPELLINGS.get(array.dtype) or as_dtype(array.dtype.name)
