"""The CPU twins of pooling.cu."""

import numpy as np

from ..dtypes import Array, widen
from ..window import Window


def max_pool(x: Array, *, out: tuple[Array, ...], window: Window) -> None:
    x = widen(x)
    best = np.full(out[0].shape, -np.inf, x.dtype)
    overlaps = list(window.overlaps())
    for _, outputs, pixels in overlaps:
        np.maximum(best[outputs], x[pixels], out=best[outputs])
    taps = out[1]
    taps[...] = 0
    for tap, outputs, pixels in reversed(overlaps):  # so that the first of equals wins
        values, chosen = x[pixels], taps[outputs]
        chosen += ((values == best[outputs]) | np.isnan(values)) * (tap - chosen)
    out[0][...] = best


def blend(x: Array, taps: Array | None = None, *, out: Array, window: Window) -> None:
    x = widen(x)
    total = np.zeros(out.shape, x.dtype)
    for tap, outputs, pixels in window.overlaps():
        total[outputs] += x[pixels] if taps is None else np.where(taps[outputs] == tap, x[pixels], 0)
    out[...] = total / _counts(window) if taps is None else total


def spread(dy: Array, taps: Array | None = None, *, out: Array, window: Window) -> None:
    dy = widen(dy) / _counts(window) if taps is None else widen(dy)
    total = np.zeros(out.shape, dy.dtype)
    for tap, outputs, pixels in window.overlaps():
        total[pixels] += dy[outputs] if taps is None else np.where(taps[outputs] == tap, dy[outputs], 0)
    out[...] = total


def _counts(window: Window) -> Array:
    """How many of each output's taps lie inside the image."""
    counts = np.zeros((1, *window.output, 1), np.float32)
    for _, outputs, _ in window.overlaps():
        counts[outputs] += 1
    return counts
