"""Metrics."""

import functools
from collections.abc import Callable
from typing import Any

from ..arguments import look_up
from ..losses import binary_crossentropy, categorical_crossentropy, sparse_categorical_crossentropy
from .accuracy import (
    BinaryAccuracy,
    CategoricalAccuracy,
    SparseCategoricalAccuracy,
    binary_accuracy,
    categorical_accuracy,
    sparse_categorical_accuracy,
)
from .metric import Mean, MeanMetricWrapper, Metric
from .regression import MeanAbsoluteError, MeanSquaredError

# fmt: off
__all__ = [
    "BinaryAccuracy", "CategoricalAccuracy", "Mean", "MeanAbsoluteError", "MeanMetricWrapper", "MeanSquaredError",
    "Metric", "SparseCategoricalAccuracy", "binary_accuracy", "categorical_accuracy", "get",
    "sparse_categorical_accuracy",
]
# fmt: on

BY_NAME: dict[str, Callable[[], Metric]] = {
    "binary_accuracy": BinaryAccuracy,
    "categorical_accuracy": CategoricalAccuracy,
    "sparse_categorical_accuracy": SparseCategoricalAccuracy,
    "mean_squared_error": MeanSquaredError,
    "mean_absolute_error": MeanAbsoluteError,
    "mse": MeanSquaredError,
    "mae": MeanAbsoluteError,
    **{
        loss.__name__: functools.partial(MeanMetricWrapper, loss)
        for loss in (binary_crossentropy, categorical_crossentropy, sparse_categorical_crossentropy)
    },
}


def get(identifier: Any) -> Any:
    """A Metric from a name or a class. A Metric, a function of (y_true, y_pred) and None stay as they are."""
    if isinstance(identifier, type):
        return identifier()
    return identifier if identifier is None or callable(identifier) else look_up("metric", identifier, BY_NAME)()
