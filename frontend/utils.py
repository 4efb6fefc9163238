"""Small helpers for scripts."""

import numbers
import random
from typing import Any

import numpy as np

from ..kernels.dtypes import Array
from ..runtime.convert import to_array
from ..runtime.errors import InvalidArgumentError
from ..runtime.generator import streams
from . import seeds

__all__ = ["set_random_seed", "to_categorical"]


def set_random_seed(seed: int) -> None:
    """Seed Python, NumPy and kernelflow. With the same machine and version, a run then repeats bit for bit."""
    if not isinstance(seed, numbers.Integral):
        raise InvalidArgumentError(f"set_random_seed: `seed` must be an int, but is {seed!r}.")
    random.seed(int(seed))
    np.random.seed(int(seed) % 2**32)
    seeds.reseed(int(seed))
    streams.reseed(int(seed))


def to_categorical(x: Any, num_classes: int | None = None) -> Array:
    """One-hot rows of float64. A last axis of length 1 is dropped first."""
    labels = to_array(x, None, "to_categorical")
    labels = labels[..., 0] if labels.ndim > 1 and labels.shape[-1] == 1 else labels
    classes = num_classes or int(labels.max(initial=0, where=np.isfinite(labels))) + 1
    rows: Array = (labels[..., None] == np.arange(classes)).astype(np.float64)
    if (missed := labels[~rows.any(-1)]).size:
        raise InvalidArgumentError(
            f"to_categorical: label {missed[0]} is outside the valid range: a whole number from 0 to {classes - 1}."
        )
    return rows
