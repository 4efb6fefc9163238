"""Plans for reduce.cu."""

import math

import numpy as np

from .. import elementwise
from ..dtypes import ELEMENTS
from ..launch import Pointer, write
from ..operand import ALIGNMENT, Operand, ceil_div, round_up
from ..plan import Plan, with_twin
from ..programs import configured
from . import cpu

_THREADS = 256
_LOADS = 4  # that a thread should have before a row gets more threads
_SPLIT_LOADS = 32  # that a thread must keep for a second launch to be worth it
_FUNCTORS = {"sum": "Sum", "mean": "Sum", "max": "Max", "min": "Min"}


def _power_of_two(at_least: int, at_most: int) -> int:
    return min(1 << (max(at_least, 1) - 1).bit_length(), at_most)


def _group_size(length: int, itemsize: int) -> int:
    return _power_of_two(ceil_div(length * itemsize, ALIGNMENT * _LOADS), _THREADS)


def row_groups(rows: int, length: int, itemsize: int) -> tuple[int, int, np.uint32]:
    """For a kernel with a RowGroup per row: its blocks, its threads, and the logarithm of the group's size."""
    group = _group_size(length, itemsize)
    threads = min(_THREADS, round_up(rows * group, 32))
    return ceil_div(rows * group, threads), threads, np.uint32(group.bit_length() - 1)


@with_twin(cpu.reduce)
def reduce(plan: Plan, x: Operand, *, out: Operand, op: str, axes: tuple[int, ...]) -> None:
    """`axes` ascend. `out` is contiguous, lacks them, and may have a narrower float type."""
    # Reduced axes that lie apart are brought together where the last one is.
    last = axes[-1] if axes else -1
    before = [axis for axis in range(last) if axis not in axes]
    after = range(last + 1, len(x.shape))
    outer, length, inner = (math.prod(x.shape[axis] for axis in group) for group in (before, axes, after))
    x = elementwise.contiguous(plan, x.transposed((*before, *axes, *after)))
    x = elementwise.reshape(plan, x, (outer, length, inner))
    _reduce_middle(plan, x, out, op, length if op == "mean" else 1, may_split=True)


def _reduce_middle(plan: Plan, x: Operand, out: Operand, op: str, divisor: int, may_split: bool) -> None:
    outer, length, inner = x.shape
    lanes, wide = ALIGNMENT // x.itemsize, ELEMENTS[ELEMENTS[x.dtype].wide].numpy
    width = lanes if inner % lanes == 0 and x.is_aligned() else 1
    if inner == 1:
        blocks, rows_at_once = row_groups(outer, length, x.itemsize)[0], _group_size(length, x.itemsize) * lanes
    else:
        down = _power_of_two(ceil_div(length, _LOADS), _THREADS // _power_of_two(inner // width, 16))
        across = _power_of_two(inner // width, _THREADS // down)
        blocks_across = ceil_div(inner // width, across)
        blocks, rows_at_once = outer * blocks_across, down

    wanted = min(4 * plan.target.multiprocessors // blocks, length // (rows_at_once * _SPLIT_LOADS)) if may_split else 1
    part_length = round_up(ceil_div(max(length, 1), max(wanted, 1)), lanes)
    splits = max(1, ceil_div(length, part_length))
    result = out if splits == 1 else plan.empty(wide.name, (outer, splits, inner))
    sizes = map(np.int64, (outer * splits, splits, length, part_length))
    parts = (*sizes, cpu.identity(op, wide), wide.type(divisor if splits == 1 else 1))

    types = {"T": ELEMENTS[x.dtype].cuda, "OUT": ELEMENTS[result.dtype].cuda, "Op": _FUNCTORS[op]}
    program = configured("reduce/reduce.cu", "reduce_rows" if inner == 1 else "reduce_columns", **types, WIDTH=width)
    if inner == 1:
        grid, threads, log_group = row_groups(outer * splits, part_length, x.itemsize)
        plan.launch(program, grid, threads, Pointer(x), write(result), parts, log_group)
    else:
        shape = np.int64(inner), np.uint32(across), np.uint32(blocks_across)
        plan.launch(program, blocks * splits, down * across, Pointer(x), write(result), parts, *shape)
    if result is not out:
        _reduce_middle(plan, result, out, op, divisor, may_split=False)
