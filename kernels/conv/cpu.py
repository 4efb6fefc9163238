"""Convolution on the CPU: each pass is a product whose first operand is a view of padded images."""

import math

from .. import elementwise
from ..dtypes import ELEMENTS
from ..elementwise import Epilogue
from ..gemm.cpu import multiply, widened
from ..operand import Operand
from ..plan import Plan
from ..window import Pair, Window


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
    multiply(plan, _patches(plan, x, window), 0, 3, _matrix(plan, filters), out, epilogue)


def filter_gradient(plan: Plan, x: Operand, dy: Operand, *, out: Operand, window: Window, tf32: bool) -> None:
    multiply(plan, _patches(plan, x, window).transposed((3, 4, 5, 0, 1, 2)), 0, 3, _matrix(plan, dy), out)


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
    """The forward pass of the flipped filter, over dy with zeros between its pixels where the window strides."""
    top, left = ((taps - 1) * step - pad for taps, step, pad in zip(window.size, window.dilations, window.padding))
    backwards = Window(window.output, window.size, (1, 1), window.dilations, (top, left), window.image)
    flipped = filters.sliced([range(side)[:: -1 if axis < 2 else 1] for axis, side in enumerate(filters.shape)])
    weights = _matrix(plan, flipped.transposed((0, 1, 3, 2)))
    multiply(plan, _patches(plan, dy, backwards, gaps=window.strides), 0, 3, weights, out, epilogue)


def _matrix(plan: Plan, x: Operand) -> Operand:
    return elementwise.reshape(plan, widened(plan, x), (math.prod(x.shape[:3]), x.shape[3]))


def _patches(plan: Plan, x: Operand, window: Window, gaps: Pair = (1, 1)) -> Operand:
    """[images, output rows, output columns, tap rows, tap columns, channels]."""
    padded = _padded(plan, x, window, gaps)
    image, row, column, channel = padded.strides
    (down, across), (tap_down, tap_across) = window.strides, window.dilations
    strides = image, row * down, column * across, row * tap_down, column * tap_across, channel
    return padded._replace(shape=(x.shape[0], *window.output, *window.size, x.shape[3]), strides=strides)


def _padded(plan: Plan, x: Operand, window: Window, gaps: Pair) -> Operand:
    pixels = [range(pad, pad + side * gap, gap) for pad, side, gap in zip(window.padding, window.image, gaps)]
    reached = [
        max((positions - 1) * stride + (taps - 1) * dilation + 1, part[-1] + 1 if part else 0)
        for positions, stride, taps, dilation, part in zip(
            window.output, window.strides, window.size, window.dilations, pixels
        )
    ]
    if tuple(reached) == window.image:
        return widened(plan, x)
    padded = plan.empty(ELEMENTS[x.dtype].wide, (x.shape[0], *reached, x.shape[3]))
    if gaps == (1, 1):
        for axis, part in enumerate(pixels, 1):
            for start, stop in (0, part.start), (part.stop, padded.shape[axis]):
                elementwise.fill(plan, 0, out=padded.narrowed(axis, start, stop - start))
    else:
        elementwise.fill(plan, 0, out=padded)
    elementwise.copy(plan, x, out=padded.sliced([range(x.shape[0]), *pixels, range(x.shape[3])]))
    return padded
