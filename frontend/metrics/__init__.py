"""Metrics."""

from typing import Any

from .. import losses
from ..arguments import look_up
from .accuracy import (
    BinaryAccuracy,
    CategoricalAccuracy,
    SparseCategoricalAccuracy,
    binary_accuracy,
    categorical_accuracy,
    sparse_categorical_accuracy,
)
from .metric import Mean, MeanMetricWrapper, Metric

# fmt: off
__all__ = [
    "BinaryAccuracy", "CategoricalAccuracy", "Mean", "MeanAbsoluteError", "MeanMetricWrapper", "MeanSquaredError",
    "Metric", "SparseCategoricalAccuracy", "binary_accuracy", "categorical_accuracy", "get",
    "sparse_categorical_accuracy",
]
# fmt: on

_BY_NAME = {name: globals()[name] for name in __all__ if name.endswith("_accuracy")} | losses.BY_NAME


class MeanSquaredError(MeanMetricWrapper):
    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(losses.mean_squared_error, name, dtype)


class MeanAbsoluteError(MeanMetricWrapper):
    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(losses.mean_absolute_error, name, dtype)


def get(identifier: Any) -> Metric:
    """From a name, a class, a Metric, or a function of (y_true, y_pred)."""
    found = identifier() if isinstance(identifier, type) else identifier
    if isinstance(found, Metric):
        return found
    return MeanMetricWrapper(found) if callable(found) else MeanMetricWrapper(look_up("metric", found, _BY_NAME), found)
