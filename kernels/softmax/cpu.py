"""Softmax and its cross-entropy on the CPU. A row is read three times, from the cache."""

import math
import operator
from collections.abc import Sequence

from .. import elementwise
from ..dtypes import ELEMENTS
from ..elementwise.cpu_functions import exp, from_libm, maximum
from ..host.code import Cell, Value
from ..host.compiler import Kernel, processor
from ..host.launch import TASK_ELEMENTS
from ..host.memory import Array
from ..launch import write
from ..operand import Operand, ceil_div
from ..plan import Plan


def _rows(plan: Plan, x: Operand) -> tuple[Operand, int, int]:
    """As a contiguous matrix; with the number of tasks, and the rows of each."""
    rows, per_task = x.size // x.shape[-1], max(1, TASK_ELEMENTS // 2 // x.shape[-1])
    return (
        elementwise.reshape(plan, elementwise.contiguous(plan, x), (rows, x.shape[-1])),
        ceil_div(rows, per_task),
        per_task,
    )


def softmax(plan: Plan, x: Operand, *, out: Operand, log: bool) -> None:
    x, tasks, per_task = _rows(plan, x)
    y = write(elementwise.reshape(plan, out, x.shape))
    plan.launch_on_host(_softmax, tasks, log, scratch_bytes=8 * x.shape[1] + 128, x=x, y=y, per_task=per_task)


def cross_entropy(plan: Plan, logits: Operand, labels: Operand, *, out: tuple[Operand, ...]) -> None:
    x, tasks, per_task = _rows(plan, logits)
    labels, *results = (elementwise.reshape(plan, y, (x.shape[0],)) for y in (labels, *out))
    plan.launch_on_host(_cross_entropy, tasks, x=x, labels=labels, out=tuple(map(write, results)), per_task=per_task)


def _statistics(k: Kernel, row: Array, kept: Array | None = None) -> tuple[Value, Value]:
    """The row's maximum, and the sum of its exponentials from there, which go to `kept` as well."""
    lanes, wide = processor().lanes(), ELEMENTS[row.dtype].wide
    peaks, totals = Cell(k.constant(-math.inf, wide, lanes)), Cell(k.constant(0, wide, lanes))
    for at, mask in k.vectors(0, row.shape[0], lanes):
        values = (row + at).load(lanes, mask)
        peaks.value = maximum(peaks.value, values if mask is None else mask.where(values, -math.inf))
    peak = peaks.value.fold(maximum)
    for at, mask in k.vectors(0, row.shape[0], lanes):
        weights = exp((row + at).load(lanes, mask) - peak)
        totals.value += weights if mask is None else mask.where(weights, 0)
        if kept:
            (kept + at).store(weights)
    return peak, totals.value.fold(operator.add)


def _softmax(k: Kernel, log: bool, *, x: Array, y: Array, per_task: Value) -> None:
    lanes, weights = processor().lanes(), k.scratch(ELEMENTS[x.dtype].wide)
    for row in k.range(*k.share(x.shape[0], per_task)):
        peak, total = _statistics(k, x[row], None if log else weights)
        scale = from_libm("log")(total) if log else 1 / total
        for at, mask in k.vectors(0, x.shape[1], lanes):
            values = (x[row] + at).load(lanes, mask) - peak - scale if log else (weights + at).load(lanes) * scale
            (y[row] + at).store(values, mask)


def _cross_entropy(k: Kernel, *, x: Array, labels: Array, out: Sequence[Array], per_task: Value) -> None:
    for row in k.range(*k.share(x.shape[0], per_task)):
        peak, total = _statistics(k, x[row])
        label = labels[row].load().max(0).min(x.shape[1] - 1)  # check_indices reports one that is out of range
        log_total = from_libm("log")(total)
        for array, value in zip(out, (log_total - (x[row, label].load() - peak), peak, log_total)):
            array[row].store(value)
