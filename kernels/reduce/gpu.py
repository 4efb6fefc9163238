"""Plans for reduce.cu."""

import numpy as np

from ..dtypes import ELEMENTS
from ..elementwise.source import Ports
from ..launch import write
from ..operand import ALIGNMENT, Operand, ceil_div, round_up
from ..plan import Plan
from ..programs import configured
from .parts import Reduction

_THREADS = 256
_LOADS = 4  # that a thread should have before a row gets more threads
_SPLIT_LOADS = 32  # that a thread must keep for a second launch to be worth it
_FUNCTORS = {"sum": "Sum", "mean": "Sum", "max": "Max", "min": "Min"}


def _power_of_two(at_least: int, at_most: int) -> int:
    return min(1 << (max(at_least, 1) - 1).bit_length(), at_most)


def row_groups(rows: int, length: int, itemsize: int) -> tuple[int, int, np.uint32]:
    """For a kernel with a RowGroup per row: its blocks, its threads, and the logarithm of the group's size."""
    group = _power_of_two(ceil_div(length * itemsize, ALIGNMENT * _LOADS), _THREADS)
    threads = min(_THREADS, round_up(rows * group, 32))
    return ceil_div(rows * group, threads), threads, np.uint32(group.bit_length() - 1)


def _ports(reduction: Reduction) -> Ports:
    return Ports.widest(reduction.formula, reduction.inputs, reduction.stored)


def _column_block(length: int, vectors: int) -> tuple[int, int]:
    """How many threads it has down and across."""
    down = _power_of_two(ceil_div(length, _LOADS), _THREADS // _power_of_two(vectors, 16))
    return down, _power_of_two(vectors, _THREADS // down)


def part_length(plan: Plan, reduction: Reduction) -> int:
    """Rows are split only if there are too few to fill the card."""
    (outer, length, *inner), width = reduction.shape, _ports(reduction).width
    if inner:
        rows_at_once, across = _column_block(length, ceil_div(inner[0], width))
        blocks = outer * ceil_div(inner[0], across * width)
    else:
        blocks, _, log_group = row_groups(outer, length, ALIGNMENT // width)
        rows_at_once = width << int(log_group)
    splits = min(4 * plan.target.multiprocessors // blocks, length // (rows_at_once * _SPLIT_LOADS))
    return round_up(ceil_div(max(length, 1), max(splits, 1)), 8)


def launch(plan: Plan, reduction: Reduction, part_length: int, out: Operand) -> None:
    (outer, length, *inner), ports, splits = reduction.shape, _ports(reduction), reduction.splits(part_length)
    parts = (*map(np.int64, (outer * splits, splits, length, part_length)), *reduction.numbers(splits))
    types = {"T": ELEMENTS[reduction.dtype].cuda, "OUT": ELEMENTS[out.dtype].cuda, "Op": _FUNCTORS[reduction.op]}
    way = "columns" if inner else "rows"
    program = configured("reduce/reduce.cu", f"reduce_{way}", f"#define {way.upper()}\n{ports.config}", **types)
    if inner:
        down, across = _column_block(length, ceil_div(inner[0], ports.width))
        blocks_across = ceil_div(inner[0], across * ports.width)
        shape = np.int64(inner[0]), np.uint32(across), np.uint32(blocks_across)
        plan.launch(program, outer * splits * blocks_across, down * across, ports.field, write(out), parts, *shape)
    else:
        blocks, threads, log_group = row_groups(outer * splits, part_length, ALIGNMENT // ports.width)
        plan.launch(program, blocks, threads, ports.field, write(out), parts, log_group)
