"""Gives each temporary buffer a place in one slab, reusing the space of those that are dead."""

import bisect
from collections.abc import Mapping

from ...kernels.operand import Buffer, round_up

_GRANULE = 256


def plan_memory(lifetimes: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """From each buffer's first and last launch: its offset, and the size of the slab."""
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end, last launch; sorted
    size = 0
    for buffer, (first, last) in sorted(lifetimes.items(), key=lambda item: (item[1][0], -item[0].nbytes)):
        live = [block for block in live if block[2] >= first]
        needed = round_up(buffer.nbytes, _GRANULE)
        ends = [0, *(block[1] for block in live)]
        gaps = [(block[0] - end, end) for end, block in zip(ends, live) if block[0] - end >= needed]
        offsets[buffer] = start = min(gaps)[1] if gaps else ends[-1]
        bisect.insort(live, (start, start + needed, last))
        size = max(size, start + needed)
    return offsets, size
