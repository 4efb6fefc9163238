"""Losses."""

from collections.abc import Callable
from typing import Any

from ..arguments import look_up
from .functions import (
    binary_crossentropy,
    categorical_crossentropy,
    mean_absolute_error,
    mean_squared_error,
    sparse_categorical_crossentropy,
)
from .loss import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    Loss,
    MeanAbsoluteError,
    MeanSquaredError,
    SparseCategoricalCrossentropy,
)

# fmt: off
__all__ = [
    "BinaryCrossentropy", "CategoricalCrossentropy", "Loss", "MeanAbsoluteError", "MeanSquaredError",
    "SparseCategoricalCrossentropy", "binary_crossentropy", "categorical_crossentropy", "get", "mean_absolute_error",
    "mean_squared_error", "sparse_categorical_crossentropy",
]
# fmt: on

BY_NAME: dict[str, Callable[..., Any]] = {name: globals()[name] for name in __all__ if "_" in name}
BY_NAME |= {"mse": mean_squared_error, "mae": mean_absolute_error}


def get(identifier: Any) -> Callable[..., Any]:
    """From a name, a class, a Loss, or a function of (y_true, y_pred)."""
    found: Callable[..., Any] = identifier if callable(identifier) else look_up("loss", identifier, BY_NAME)
    return found() if isinstance(found, type) else found
