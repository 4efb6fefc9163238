"""What a reduction kernel is asked for, on any device."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dtypes import ELEMENTS
from ..elementwise import Formula
from ..operand import Operand, ceil_div


@dataclasses.dataclass(frozen=True)
class Reduction:
    """Reduces the formula's last output down axis 1, and stores its others whole.

    Operands are [outer, length] for rows, or [outer, length, inner] for columns.
    """

    formula: Formula
    inputs: Sequence[Operand]
    stored: Sequence[Operand]
    op: str
    divisor: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.inputs, *self.stored)[0].shape

    @property
    def dtype(self) -> str:
        return self.formula.steps[self.formula.outputs[-1]].dtype

    def splits(self, part_length: int) -> int:
        return max(1, ceil_div(self.shape[1], part_length))

    def numbers(self, splits: int) -> tuple[Any, Any]:
        """What reducing nothing gives, and what to divide a total by, in the type that arithmetic is done in."""
        wide = np.dtype(ELEMENTS[self.dtype].wide)
        if self.op in ("sum", "mean"):
            identity: Any = 0
        elif wide.kind == "b":
            identity = self.op == "min"
        else:
            low, high = (-np.inf, np.inf) if wide.kind == "f" else (np.iinfo(wide).min, np.iinfo(wide).max)
            identity = low if self.op == "max" else high
        return wide.type(identity), wide.type(self.divisor if splits == 1 else 1)
