"""Plans for elementwise.cu."""

import math
from typing import Any

from ..launch import index_fields, read
from ..operand import ALIGNMENT, Operand, Shape, ceil_div
from ..plan import Plan, with_twin
from ..programs import CudaProgram
from . import cpu
from .formula import Formula, Step, merged
from .source import Ports

_THREADS = 256


@with_twin(cpu.evaluate)
def evaluate(plan: Plan, *inputs: Operand, out: tuple[Operand, ...], formula: Formula, commits: bool = False) -> None:
    """Inputs broadcast to the outputs' one shape. A launch that `commits` writes nothing once a check has failed."""
    operands = merged(inputs, out)
    ports = Ports.widest(formula, operands[: len(inputs)], operands[len(inputs) :])
    ports = ports if out[0].shape else ports._replace(width=1)
    *outer, length = operands[0].shape
    sides = (*outer, ceil_div(length, ports.width))
    _, extent = index_fields(ports.largest_index, [math.prod(sides), length], sides)
    program = CudaProgram("elementwise/elementwise.cu", "elementwise", ports.config)
    guard = read(plan.flag if commits else None)
    plan.launch(program, ceil_div(math.prod(sides), _THREADS), _THREADS, tuple(extent), ports.field, guard)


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


def aligned(plan: Plan, source: Operand) -> Operand:
    """The operand itself if it is contiguous from a 16-byte boundary, or else a copy that is."""
    is_aligned = source.is_contiguous and source.offset * source.itemsize % ALIGNMENT == 0
    return source if is_aligned else duplicate(plan, source)


def reshape(plan: Plan, source: Operand, shape: Shape) -> Operand:
    """A view where strides allow one, or else a copy."""
    return source.reshaped(shape) or reshape(plan, duplicate(plan, source), shape)
