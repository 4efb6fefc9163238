"""The CPU twins of the three convolution passes: a few images' patches at a time, times the filter."""

import math
from collections.abc import Iterator

import numpy as np

from ..dtypes import Array, widen
from ..window import Window

_PIECE = 1 << 19  # elements of patches held at a time


def forward(x: Array, filters: Array, *, out: Array, window: Window, tf32: bool) -> None:
    weights = _as_matrix(widen(filters))
    for images, patches in _patches(x, window):
        out[images] = (patches @ weights).reshape(out[images].shape)


def filter_gradient(x: Array, dy: Array, *, out: Array, window: Window, tf32: bool) -> None:
    total = _as_matrix(widen(np.zeros_like(out)))
    for images, patches in _patches(x, window):
        total += patches.T @ _as_matrix(widen(dy[images]))
    out[...] = total.reshape(out.shape)


def input_gradient(dy: Array, filters: Array, *, out: Array, window: Window, tf32: bool) -> None:
    weights = widen(filters).reshape(window.taps, *filters.shape[2:])
    overlaps = list(window.overlaps())
    for images in _pieces(out, window):
        rows = _as_matrix(widen(dy[images]))
        total = np.zeros(out[images].shape, rows.dtype)
        for tap, outputs, pixels in overlaps:
            total[pixels] += (rows @ weights[tap].T).reshape(len(total), *window.output, out.shape[3])[outputs]
        out[images] = total


def _as_matrix(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def _pieces(x: Array, window: Window) -> Iterator[slice]:
    step = max(1, _PIECE // max(1, math.prod(window.output) * window.taps * x.shape[3]))
    return (slice(first, first + step) for first in range(0, len(x), step))


def _patches(x: Array, window: Window) -> Iterator[tuple[slice, Array]]:
    """Some images, and a row for each of their output positions that holds the pixels under the filter."""
    overlaps = list(window.overlaps())
    patches = None
    for images in _pieces(x, window):
        piece = widen(x[images])
        if patches is None:  # padding is the same for every image, so it stays zero
            patches = np.zeros((len(piece), *window.output, window.taps, x.shape[3]), piece.dtype)
        patches = patches[: len(piece)]
        for tap, outputs, pixels in overlaps:
            patches[..., tap, :][outputs] = piece[pixels]
        yield images, patches.reshape(math.prod(patches.shape[:3]), window.taps * x.shape[3])
