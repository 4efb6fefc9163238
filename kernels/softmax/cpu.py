"""The CPU twins of softmax.cu."""

import numpy as np

from ..dtypes import Array, widen


def _statistics(x: Array) -> tuple[Array, Array, Array]:
    """Each row less its maximum, that maximum, and the sum of the exponentials."""
    x = widen(x)
    peak = x.max(-1, keepdims=True)
    shifted = x - peak
    return shifted, peak, np.exp(shifted).sum(-1, keepdims=True)


def softmax(x: Array, *, out: Array, log: bool) -> None:
    shifted, _, total = _statistics(x)
    out[...] = shifted - np.log(total) if log else np.exp(shifted) / total


def cross_entropy(logits: Array, labels: Array, *, out: tuple[Array, ...]) -> None:
    shifted, peak, total = _statistics(logits)
    chosen = np.take_along_axis(shifted, labels[..., None], -1)
    for array, value in zip(out, (np.log(total) - chosen, peak, np.log(total))):
        array[...] = value[..., 0]
