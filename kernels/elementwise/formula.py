"""A chain of elementwise ops that one launch computes."""

from typing import Any, NamedTuple

import numpy as np

from ..dtypes import ELEMENTS, widen


class Step(NamedTuple):
    """One value, rounded to its dtype. `op` is a row of the table, or one of:

    input     the operand numbered `detail`
    constant  the bytes `detail`; a kernel takes them as an argument, so a new value compiles nothing
    iota      the element's position in row-major order
    """

    op: str
    dtype: str
    arguments: tuple[int, ...] = ()  # earlier steps
    detail: Any = None

    @staticmethod
    def constant(value: Any, dtype: str) -> "Step":
        # Bytes, because as a cache key 0.0 would equal -0.0, and NaN nothing.
        with np.errstate(over="ignore"):
            return Step("constant", dtype, detail=np.array(value, ELEMENTS[dtype].numpy).tobytes())

    @property
    def value(self) -> Any:
        """A constant's value, as a NumPy scalar of the type its arithmetic is done in."""
        return widen(np.frombuffer(self.detail, ELEMENTS[self.dtype].numpy))[0]


class Formula(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    @staticmethod
    def of(*steps: Step) -> "Formula":
        """The formula whose one output is its last step."""
        return Formula(steps, (len(steps) - 1,))

    @staticmethod
    def cast(source: str, dtype: str) -> "Formula":
        return Formula.of(Step("input", source, detail=0), Step("cast", dtype, (0,)))
