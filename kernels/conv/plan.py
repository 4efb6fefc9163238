"""Convolution as implicit GEMM: each pass is a GEMM main loop whose first operand is Patches."""

import math

from .. import elementwise
from ..elementwise import Epilogue
from ..gemm.plan import LONGEST_SIDE, multiply
from ..gemm.sources import Matrix, Patches
from ..operand import ALIGNMENT, Operand, round_up
from ..plan import Plan, with_twin
from ..window import Window
from . import cpu


@with_twin(cpu.forward)
def forward(
    plan: Plan,
    x: Operand,
    filters: Operand,
    *,
    out: Operand,
    window: Window,
    tf32: bool,
    epilogue: Epilogue | None = None,
) -> None:
    """[positions, taps x channels] by [taps x channels, filters]."""
    if not x.size:
        return elementwise.fill(plan, 0, out=out)
    patches = Patches(_images(plan, x), True, window)
    weights = _pad(plan, filters, 2, patches.operand.shape[3])
    multiply(plan, patches, _down_rows(plan, weights), patches.shape[1], _matrix(plan, out), tf32, epilogue)


@with_twin(cpu.input_gradient)
def input_gradient(
    plan: Plan,
    dy: Operand,
    filters: Operand,
    *,
    out: Operand,
    window: Window,
    tf32: bool,
    epilogue: Epilogue | None = None,
) -> None:
    """[pixels, taps x filters] by [taps x filters, channels]: the window slides backwards over dy."""
    if not dy.size:
        return elementwise.fill(plan, 0, out=out)
    (down, across), (top, left) = window.dilations, window.padding
    backwards = Window(window.output, window.size, (1, 1), (-down, -across), (-top, -left), window.image)
    patches = Patches(_images(plan, dy), True, backwards, gaps=window.strides)
    weights = _pad(plan, filters.transposed((2, 0, 1, 3)), 3, patches.operand.shape[3])
    weights = elementwise.reshape(plan, weights, (1, out.shape[3], patches.shape[1]))
    multiply(plan, patches, Matrix.of(plan, weights), patches.shape[1], _matrix(plan, out), tf32, epilogue)


@with_twin(cpu.filter_gradient)
def filter_gradient(plan: Plan, x: Operand, dy: Operand, *, out: Operand, window: Window, tf32: bool) -> None:
    """[taps x channels, positions] by [positions, filters]."""
    if not (x.size and dy.size):
        return elementwise.fill(plan, 0, out=out)
    patches = Patches(_images(plan, x), False, window)
    shape = (*window.size, patches.operand.shape[3], out.shape[3])
    padded = out if shape == out.shape else plan.empty(out.dtype, shape)
    multiply(plan, patches, _down_rows(plan, dy), patches.shape[0], _matrix(plan, padded), tf32)
    if padded is not out:
        elementwise.copy(plan, padded.narrowed(2, 0, out.shape[2]), out=out)


def _images(plan: Plan, x: Operand) -> Operand:
    """Contiguous, with zero channels added until each pixel is a whole number of 16-byte runs."""
    if math.prod(x.shape[:3]) > LONGEST_SIDE:
        raise ValueError(
            f"A convolution on a GPU takes up to {LONGEST_SIDE} pixels, but got {x.shape}. Split the batch."
        )
    return elementwise.aligned(plan, _pad(plan, x, 3, round_up(x.shape[3], ALIGNMENT // x.itemsize)))


def _pad(plan: Plan, operand: Operand, axis: int, length: int) -> Operand:
    if operand.shape[axis] == length:
        return operand
    padded = plan.empty(operand.dtype, (*operand.shape[:axis], length, *operand.shape[axis + 1 :]))
    elementwise.fill(plan, 0, out=padded)
    elementwise.copy(plan, operand, out=padded.narrowed(axis, 0, operand.shape[axis]))
    return padded


def _matrix(plan: Plan, operand: Operand) -> Operand:
    return elementwise.reshape(plan, operand, (1, math.prod(operand.shape[:3]), operand.shape[3]))


def _down_rows(plan: Plan, operand: Operand) -> Matrix:
    """As the second operand of a product that sums over its first three axes."""
    return Matrix.of(plan, _matrix(plan, operand).transposed((0, 2, 1)))
