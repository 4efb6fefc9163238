"""Plans for elementwise.cu."""

import dataclasses
import math
from typing import Any

import numpy as np

from ..launch import Field, Pointer, index_fields, read
from ..operand import ALIGNMENT, Operand, Shape, ceil_div, merge_axes
from ..plan import Plan, with_twin
from ..programs import configured
from . import cpu
from .formula import Formula, Step
from .source import formula_macro

_THREADS = 256


@with_twin(cpu.evaluate)
def evaluate(plan: Plan, *inputs: Operand, out: tuple[Operand, ...], formula: Formula, commits: bool = False) -> None:
    """Inputs broadcast to the outputs' one shape. A launch that `commits` writes nothing once a check has failed."""
    operands = [x.broadcast(out[0].shape) for x in inputs] + list(out)
    shape, layouts = merge_axes(out[0].shape, [x.strides for x in operands])
    operands = [x._replace(shape=shape, strides=strides) for x, strides in zip(operands, layouts)]
    width = _width(operands) if out[0].shape else 1
    access = [_access(x, width) for x in operands]
    sides = (*shape[:-1], ceil_div(shape[-1], width))
    threads = math.prod(sides)
    largest = max(max(x.size, x.extent()[1] // x.itemsize) for x in operands)
    long, extent = index_fields(largest, [threads, shape[-1]], sides)
    offset = np.int64 if long else np.int32

    program = configured("elementwise/elementwise.cu", "elementwise", RANK=len(shape), WIDTH=width, LONG=long)
    macro = formula_macro(formula, access[: len(inputs)], access[len(inputs) :])
    ports: list[Field] = [(Pointer(x, k >= len(inputs)), *map(offset, x.strides)) for k, x in enumerate(operands)]
    plan.launch(
        dataclasses.replace(program, config=f"{program.config}\n{macro}\n"),
        ceil_div(threads, _THREADS),
        _THREADS,
        tuple(extent),
        (*ports, *(step.value for step in formula.steps if step.op == "constant")),
        read(plan.flag if commits else None),
    )


def _width(operands: list[Operand]) -> int:
    """Enough lanes for 16 bytes of the narrowest float, if most operands gain by it."""
    width = 8 if any(x.itemsize == 2 for x in operands) else 4
    access = [_access(x, width) for x in operands]
    return width if access.count("VECTOR") >= max(1, access.count("STRIDED")) else 1


def _access(operand: Operand, width: int) -> str:
    if width > 1 and operand.strides[-1] == 0:
        return "SPLAT"
    whole = width > 1 and operand.is_aligned(min(ALIGNMENT, width * operand.itemsize))
    return "VECTOR" if whole else "STRIDED"


def copy(plan: Plan, source: Operand, *, out: Operand) -> None:
    """Broadcasts and casts as `out` needs."""
    evaluate(plan, source, out=(out,), formula=Formula.cast(source.dtype, out.dtype))


def fill(plan: Plan, value: Any, *, out: Operand) -> None:
    evaluate(plan, out=(out,), formula=Formula.of(Step.constant(value, out.dtype)))


def duplicate(plan: Plan, source: Operand, dtype: str | None = None) -> Operand:
    """A contiguous copy on a buffer of its own."""
    out = plan.empty(dtype or source.dtype, source.shape)
    copy(plan, source, out=out)
    return out


def contiguous(plan: Plan, source: Operand, dtype: str | None = None) -> Operand:
    """The operand itself if it is contiguous and has this dtype, or else a copy that is."""
    return source if source.is_contiguous and dtype in (None, source.dtype) else duplicate(plan, source, dtype)


def reshape(plan: Plan, source: Operand, shape: Shape) -> Operand:
    """A view where strides allow one, or else a copy."""
    return source.reshaped(shape) or reshape(plan, duplicate(plan, source), shape)
