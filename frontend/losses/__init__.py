"""Losses."""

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

_BY_NAME = {name: globals()[name] for name in __all__ if name not in ("Loss", "get")}
_BY_NAME |= {"mse": mean_squared_error, "mae": mean_absolute_error}


def get(identifier: Any) -> Any:
    """A Loss or a function of (y_true, y_pred), from either of those, a name or a class. None stays None."""
    found = identifier if identifier is None or callable(identifier) else look_up("loss", identifier, _BY_NAME)
    return found() if isinstance(found, type) else found
