"""Gather and scatter in Numba CUDA. Arrays are contiguous [outer, rows, inner], and each thread has one element.

Scatter uses no atomics, so that runs repeat exactly: it sorts the updates by row, then each element adds its own
in their original order. An index out of range reads as zero and writes nothing; check_indices reports it.
"""

from typing import Any

from numba import cuda


def gather_rows(table: Any, indices: Any, out: Any, rows: int, count: int, inner: int, threads: int) -> None:
    at = cuda.grid(1)
    if at < threads:
        line = at // inner
        outer = line // count
        row = indices[line - outer * count]
        if 0 <= row < rows:
            out[at] = table[(outer * rows + row) * inner + at - line * inner]
        else:
            out[at] = 0


def sort_runs(indices: Any, keys: Any, rows: int, count: int, run: int, threads: int) -> None:
    """Sort each run of updates by counting. A key is row * count + position, so no two are equal."""
    at = cuda.grid(1)
    if at < threads:
        first = at // run * run
        row = max(-1, min(indices[at], rows))
        rank = 0
        for other in range(first, min(first + run, count)):
            other_row = max(-1, min(indices[other], rows))
            if other_row < row or (other_row == row and other < at):
                rank += 1
        keys[first + rank] = row * count + at


@cuda.jit(device=True, inline="always")  # type: ignore[untyped-decorator]
def _count_below(keys: Any, first: int, end: int, key: int) -> int:
    low, high = first, end
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low - first


def merge_runs(keys: Any, merged: Any, run: int, threads: int) -> None:
    """Merge neighbouring sorted runs: a key's place is its rank in its own run plus its rank in the other."""
    at = cuda.grid(1)
    if at < threads:
        number = at // run
        other = (number ^ 1) * run
        below = _count_below(keys, other, min(other + run, threads), keys[at])
        merged[(number & ~1) * run + at - number * run + below] = keys[at]


def find_starts(keys: Any, starts: Any, count: int, threads: int) -> None:
    row = cuda.grid(1)
    if row < threads:
        starts[row] = _count_below(keys, 0, count, row * count)


def add_segments(
    updates: Any, keys: Any, starts: Any, out: Any, zero: Any, rows: int, count: int, inner: int, threads: int
) -> None:
    at = cuda.grid(1)
    if at < threads:
        line = at // inner
        outer = line // rows
        row = line - outer * rows
        total = zero
        for place in range(starts[row], starts[row + 1]):
            total += updates[(outer * count + keys[place] - row * count) * inner + at - line * inner]
        out[at] = total
