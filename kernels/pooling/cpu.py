"""Pooling on the CPU, as pooling.cu does it: each output pixel gathers, in vectors of channels."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .. import elementwise
from ..dtypes import ELEMENTS
from ..host.code import Cell, Value
from ..host.compiler import Kernel, processor
from ..host.launch import TASK_ELEMENTS
from ..host.memory import Array
from ..launch import Pointer, write
from ..operand import Operand, ceil_div
from ..plan import Plan
from ..window import Window


def max_pool(plan: Plan, x: Operand, *, out: tuple[Operand, ...], window: Window) -> None:
    _launch(plan, _max_pool, x, [write(out[1])], out[0], window)


def blend(plan: Plan, x: Operand, *taps: Operand, out: Operand, window: Window) -> None:
    _launch(plan, _blend, x, [Pointer(elementwise.contiguous(plan, part)) for part in taps], out, window)


def spread(plan: Plan, dy: Operand, *taps: Operand, out: Operand, window: Window) -> None:
    _launch(plan, _spread, dy, [Pointer(elementwise.contiguous(plan, part)) for part in taps], out, window)


def _launch(
    plan: Plan, kernel: Callable[..., None], x: Operand, taps: Sequence[Pointer], out: Operand, window: Window
) -> None:
    per_task = max(1, TASK_ELEMENTS // (out.shape[2] * out.shape[3]))
    axes = tuple(zip(window.image, window.output, window.size, window.strides, window.padding))
    x, tasks = elementwise.contiguous(plan, x), ceil_div(out.shape[0] * out.shape[1], per_task)
    plan.launch_on_host(kernel, tasks, x=x, taps=tuple(taps), out=write(out), axes=axes, per_task=per_task)


class _Axis(NamedTuple):
    pixels: Value
    positions: Value
    size: Value
    stride: Value
    padding: Value

    def origin(self, position: Value) -> Value:
        return position * self.stride - self.padding

    def pixels_under(self, position: Value) -> tuple[Value, Value]:
        return self.origin(position).max(0), (self.origin(position) + self.size).min(self.pixels)

    def positions_over(self, pixel: Value) -> tuple[Value, Value]:
        reaches = (pixel + self.padding - self.size + self.stride).max(0), pixel + self.padding + self.stride
        first, end = ((reach.to("uint32") // self.stride.to("uint32")).to("int64") for reach in reaches)
        return first, end.min(self.positions)


class _Place(NamedTuple):
    """A vector of channels of one output pixel, and the rows and columns of the input that it draws on."""

    pixel: tuple[Value, Value, Value]
    channel: Value
    mask: Value | None
    rows: tuple[Value, Value]
    columns: tuple[Value, Value]

    def sources(self, k: Kernel) -> Iterator[tuple[Value, Value]]:
        for row in k.range(*self.rows):
            for column in k.range(*self.columns):
                yield row, column

    def load(self, array: Array, y: Value, x: Value) -> Value:
        return (array[self.pixel[0], y, x] + self.channel).load(processor().lanes(), self.mask)

    def store(self, array: Array, value: Value) -> None:
        (array[self.pixel] + self.channel).store(value, self.mask)


Axes = Sequence[Sequence[Value]]


def _places(
    k: Kernel, out: Array, axes: Axes, per_task: Value, reach: Callable[..., tuple[Value, Value]]
) -> Iterator[_Place]:
    images, height, width, channels = out.shape
    for line in k.range(*k.share(images * height, per_task)):
        image, y = divmod(line, height)
        rows = reach(_Axis(*axes[0]), y)
        for x in k.range(0, width):
            columns = reach(_Axis(*axes[1]), x)
            for channel, mask in k.vectors(0, channels, processor().lanes()):
                yield _Place((image, y, x), channel, mask, rows, columns)


def _tap(axes: Axes, p: Value, q: Value, y: Value, x: Value) -> Value:
    down, across = (_Axis(*axis) for axis in axes)
    return ((y - down.origin(p)) * across.size + x - across.origin(q)).to("int32")


def _won(at: _Place, taps: Array, axes: Axes, position: Sequence[Value], pixel: Sequence[Value]) -> Value:
    """In which channels this pixel was the largest of the window at this position."""
    return at.load(taps, *position).to("int32").equals(_tap(axes, *position, *pixel))


def _covered(axes: Axes, p: Value, q: Value, dtype: str) -> Value:
    (top, bottom), (left, right) = _Axis(*axes[0]).pixels_under(p), _Axis(*axes[1]).pixels_under(q)
    return ((bottom - top) * (right - left)).to(dtype)


def _max_pool(k: Kernel, *, x: Array, taps: Sequence[Array], out: Array, axes: Axes, per_task: Value) -> None:
    for at in _places(k, out, axes, per_task, _Axis.pixels_under):
        corner = at.rows[0], at.columns[0]
        best, chosen = Cell(at.load(x, *corner)), Cell(_tap(axes, *at.pixel[1:], *corner).splat(processor().lanes()))
        for pixel in at.sources(k):
            values = at.load(x, *pixel)
            wins = best.value.equals(best.value) & ~(values <= best.value)
            best.value = wins.where(values, best.value)
            chosen.value = wins.where(_tap(axes, *at.pixel[1:], *pixel), chosen.value)
        at.store(out, best.value)
        at.store(taps[0], chosen.value)


def _blend(k: Kernel, *, x: Array, taps: Sequence[Array], out: Array, axes: Axes, per_task: Value) -> None:
    wide = ELEMENTS[x.dtype].wide
    for at in _places(k, out, axes, per_task, _Axis.pixels_under):
        total, position = Cell(k.constant(0, wide, processor().lanes())), at.pixel[1:]
        for pixel in at.sources(k):
            values = at.load(x, *pixel)
            total.value += _won(at, taps[0], axes, position, pixel).where(values, 0) if taps else values
        at.store(out, total.value if taps else total.value / _covered(axes, *position, wide))


def _spread(k: Kernel, *, x: Array, taps: Sequence[Array], out: Array, axes: Axes, per_task: Value) -> None:
    wide = ELEMENTS[x.dtype].wide
    for at in _places(k, out, axes, per_task, _Axis.positions_over):
        total, pixel = Cell(k.constant(0, wide, processor().lanes())), at.pixel[1:]
        for position in at.sources(k):
            values = at.load(x, *position)
            if taps:
                total.value += _won(at, taps[0], axes, position, pixel).where(values, 0)
            else:
                total.value += values * (1 / _covered(axes, *position, wide))
        at.store(out, total.value)
