"""The element types that kernels handle, by name."""

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclasses.dataclass(frozen=True)
class Element:
    name: str
    cuda: str  # its name in include/types.cuh
    kind: str  # "b"ool, signed "i"nteger, "u"nsigned integer or "f"loat
    size: int
    precision: int = 0  # a float's significant bits

    @property
    def wide(self) -> str:
        """The type its arithmetic is done in."""
        return "float32" if self.kind == "f" and self.size == 2 else self.name

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name != "bfloat16":
            return np.dtype(self.name)
        import ml_dtypes  # takes most of a second, so only programs that use the type pay for it

        return np.dtype(ml_dtypes.bfloat16)


ELEMENTS = {
    element.name: element
    for element in [
        Element("bool", "bool", "b", 1),
        *(Element(f"int{bits}", f"i{bits}", "i", bits // 8) for bits in (8, 16, 32, 64)),
        *(Element(f"uint{bits}", f"u{bits}", "u", bits // 8) for bits in (8, 16, 32, 64)),
        Element("float16", "f16", "f", 2, precision=11),
        Element("bfloat16", "bf16", "f", 2, precision=8),
        Element("float32", "float", "f", 4, precision=24),
        Element("float64", "double", "f", 8, precision=53),
    ]
}
