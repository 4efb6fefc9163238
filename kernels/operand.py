"""Arrays as kernels see them: a strided layout over a buffer that has no address yet."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .dtypes import ELEMENTS

Shape = tuple[int, ...]

ALIGNMENT = 16  # of every buffer's first byte, which is what vector accesses and TMA need


class Buffer:
    """A run of bytes, known by identity. Whoever runs a plan gives it an address."""

    __slots__ = ("nbytes",)

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for side in reversed(shape):
        strides.append(step)
        step *= max(side, 1)
    return tuple(reversed(strides))


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


class Operand(NamedTuple):
    """Strides and offset count elements. Strides may be zero or negative."""

    buffer: Buffer
    dtype: str
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def dense(dtype: str, shape: Shape) -> "Operand":
        """A contiguous operand on a buffer of its own."""
        return Operand(Buffer(math.prod(shape) * ELEMENTS[dtype].size), dtype, shape, dense_strides(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return ELEMENTS[self.dtype].size

    @property
    def is_contiguous(self) -> bool:
        expected = dense_strides(self.shape)
        return not self.size or all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, expected))

    def is_aligned(self, nbytes: int = ALIGNMENT) -> bool:
        """Whether every row is contiguous and starts on a multiple of `nbytes`."""
        *outer, (length, step) = zip(self.shape or (1,), self.strides or (1,))
        starts = [self.offset, *(stride for side, stride in outer if side > 1)]
        return (step == 1 or length == 1) and all(start * self.itemsize % nbytes == 0 for start in starts)

    def extent(self) -> tuple[int, int]:
        """The first byte that the operand covers, and the number of bytes from there to its last."""
        if not self.size:
            return 0, 0
        reaches = [(side - 1) * stride for side, stride in zip(self.shape, self.strides)]
        first = self.offset + sum(reach for reach in reaches if reach < 0)
        return first * self.itemsize, (sum(map(abs, reaches)) + 1) * self.itemsize

    def transposed(self, axes: Sequence[int]) -> "Operand":
        return self._replace(shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def broadcast(self, shape: Shape) -> "Operand":
        added = len(shape) - len(self.shape)
        kept = (
            stride if side == wanted else 0 for side, stride, wanted in zip(self.shape, self.strides, shape[added:])
        )
        return self._replace(shape=shape, strides=(0,) * added + tuple(kept))

    def sliced(self, ranges: Sequence[range]) -> "Operand":
        """One range of positions for each axis."""
        shape = tuple(map(len, ranges))
        skipped = sum(part.start * stride for part, stride in zip(ranges, self.strides)) if all(shape) else 0
        strides = tuple(part.step * stride for part, stride in zip(ranges, self.strides))
        return self._replace(shape=shape, strides=strides, offset=self.offset + skipped)

    def narrowed(self, axis: int, start: int, length: int) -> "Operand":
        ranges = [range(side) for side in self.shape]
        ranges[axis] = range(start, start + length)
        return self.sliced(ranges)

    def reshaped(self, shape: Shape) -> "Operand | None":
        """The same elements in another shape, or None if no strides can describe that."""
        if self.is_contiguous:
            return self._replace(shape=shape, strides=dense_strides(shape))
        sides, (steps,) = merge_axes(self.shape, [self.strides])
        runs = list(zip(sides, steps))
        strides, left, step = [], 1, 1
        for side in reversed(shape):
            if left == 1 and side > 1:
                left, step = runs.pop()
            if left % side:
                return None
            strides.append(step)
            left, step = left // side, step * side
        return self._replace(shape=shape, strides=tuple(reversed(strides)))


def merge_axes(shape: Shape, layouts: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest axes, at least one, that walk every one of these strides over `shape` in the same order."""
    sides: list[int] = []
    columns: list[Shape] = []
    for axis, side in enumerate(shape):
        if side == 1:
            continue
        column = tuple(strides[axis] for strides in layouts)
        if sides and all(outer == inner * side for outer, inner in zip(columns[-1], column)):
            sides[-1] *= side
            columns[-1] = column
        else:
            sides.append(side)
            columns.append(column)
    if not sides:
        return (1,), [(1,)] * len(layouts)
    return tuple(sides), list(zip(*columns))
