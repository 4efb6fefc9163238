"""How often predictions are right."""

from typing import Any

from ...runtime import primitives as p
from ...runtime.tensor import Tensor
from ..logits import origin_of
from ..losses.targets import as_labels, as_predictions, paired
from .metric import MeanMetricWrapper


def binary_accuracy(y_true: Any, y_pred: Any, threshold: float = 0.5) -> Tensor:
    y_true, y_pred = paired("binary_accuracy", y_true, y_pred)
    return p.cast(y_true == p.cast(y_pred > threshold, y_true.dtype), "float32")


def categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    y_true, y_pred = paired("categorical_accuracy", y_true, y_pred, "For integer labels, use the sparse version.")
    return sparse_categorical_accuracy(p.arg_reduce("max", y_true, -1, "int64"), y_pred)


def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    y_pred = as_predictions(y_pred)
    labels = p.cast(as_labels("sparse_categorical_accuracy", y_true, y_pred), "int64")
    return p.cast(labels == p.arg_reduce("max", y_pred, -1, "int64"), "float32")


def fitting_accuracy(y_true: Tensor, y_pred: Tensor, from_logits: bool, is_binary: bool) -> Tensor:
    """What "accuracy" means in `compile`: the kind that suits the loss and the shapes."""
    if is_binary or y_pred.ndim == 1 or y_pred.shape[-1] == 1:
        is_logit = from_logits and origin_of(y_pred).activation != "sigmoid"
        return binary_accuracy(y_true, y_pred, 0.0 if is_logit else 0.5)
    return (categorical_accuracy if y_true.shape == y_pred.shape else sparse_categorical_accuracy)(y_true, y_pred)


class BinaryAccuracy(MeanMetricWrapper):
    def __init__(self, name: str = "binary_accuracy", dtype: Any = None, threshold: float = 0.5) -> None:
        super().__init__(binary_accuracy, name, dtype, threshold=threshold)


class CategoricalAccuracy(MeanMetricWrapper):
    def __init__(self, name: str = "categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(categorical_accuracy, name, dtype)


class SparseCategoricalAccuracy(MeanMetricWrapper):
    def __init__(self, name: str = "sparse_categorical_accuracy", dtype: Any = None) -> None:
        super().__init__(sparse_categorical_accuracy, name, dtype)
