"""A launch on the CPU is data too: a program, a number of independent tasks, and its arguments as 64-bit words."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..launch import Pointer
from ..operand import Operand
from .compiler import ArrayLayout, HostProgram

TASK_ELEMENTS = 1 << 14  # enough to hide the cost of claiming a task


@dataclasses.dataclass(frozen=True, eq=False)
class HostLaunch:
    program: HostProgram
    tasks: int
    words: tuple[int | Pointer, ...]  # a Pointer stands for the number of its buffer
    scratch_bytes: int = 0  # for each worker
    flops: int = 0

    @property
    def accesses(self) -> Iterator[Pointer]:
        return (word for word in self.words if isinstance(word, Pointer))

    def __str__(self) -> str:
        return f"{self.program.name}<<<{self.tasks}>>>"


def pack(argument: Any, words: list[int | Pointer]) -> Any:
    """Appends an int, a NumPy scalar, an operand to read, a Pointer or a tuple of them, and returns its layout."""
    argument = Pointer(argument) if isinstance(argument, Operand) else argument
    if isinstance(argument, Pointer):
        operand = argument.operand
        words += argument, operand.offset, *operand.shape, *operand.strides
        return ArrayLayout(str.__str__(operand.dtype), len(operand.shape))
    if isinstance(argument, np.generic):
        words.append(int.from_bytes(argument.tobytes(), "little", signed=True))
        return argument.dtype.name
    if isinstance(argument, tuple):
        return tuple(pack(part, words) for part in argument)
    words.append(argument)
    return "int64"
