"""Losses as functions: one value for each sample."""

from typing import Any

from ...runtime import primitives as p
from ...runtime.convert import convert, dtype_of
from ...runtime.errors import ShapeError
from ...runtime.primitives.primitive import normalize_axis
from ...runtime.tensor import Tensor
from ..activations import logits_of
from ..backend import epsilon
from ..ops.nn import dense_cross_entropy


def as_predictions(y_pred: Any) -> Tensor:
    """At least float32, so that a loss is never summed in 16 bits. Keeps the link to an activation's logits."""
    wide = p.cast(y_pred, "float64" if dtype_of(y_pred, "loss") == "float64" else "float32")
    if isinstance(y_pred, Tensor) and "_logits" in vars(y_pred):
        vars(wide)["_logits"] = vars(y_pred)["_logits"]
    return wide


def paired(who: str, y_true: Any, y_pred: Any, hint: str = "") -> tuple[Tensor, Tensor]:
    """Flat targets go with a column of predictions, and the reverse. Nothing else is broadcast: it would hide a bug."""
    y_pred = as_predictions(y_pred)
    y_true = p.cast(y_true, y_pred.dtype)
    if (*y_true.shape, 1) == y_pred.shape or y_true.shape == (*y_pred.shape, 1):
        return (y_true[..., None], y_pred) if y_true.ndim < y_pred.ndim else (y_true, y_pred[..., None])
    if y_true.shape != y_pred.shape:
        raise ShapeError(
            f"{who}: predictions of shape {y_pred.shape} need targets of that shape, but got {y_true.shape}.{hint}"
        )
    return y_true, y_pred


def as_labels(who: str, y_true: Any, y_pred: Tensor) -> Tensor:
    labels = convert(y_true, op=who)
    labels = labels[..., 0] if labels.ndim == y_pred.ndim and labels.shape[-1:] == (1,) else labels
    if labels.shape != y_pred.shape[:-1]:
        hint = " For one-hot targets, use the version without `sparse`." if labels.shape == y_pred.shape else ""
        raise ShapeError(
            f"{who}: predictions of shape {y_pred.shape} need integer labels of shape {y_pred.shape[:-1]}, "
            f"but got {labels.shape}.{hint}"
        )
    return labels


def _mean_of_last(values: Tensor, axis: int = -1) -> Tensor:
    return p.reduce("mean", values, axis) if values.ndim else values


def _clipped(probabilities: Tensor) -> Tensor:
    return p.maximum(p.minimum(probabilities, 1 - epsilon()), epsilon())


def _known_logits(y_pred: Tensor, activation: str, from_logits: bool) -> Tensor | None:
    """An activation's own logits win even over `from_logits`, which would apply it twice."""
    logits = logits_of(y_pred, activation)
    return p.cast(logits, y_pred.dtype) if logits is not None else y_pred if from_logits else None


def mean_squared_error(y_true: Any, y_pred: Any) -> Tensor:
    y_true, y_pred = paired("mean_squared_error", y_true, y_pred)
    errors = y_pred - y_true
    return _mean_of_last(errors * errors)


def mean_absolute_error(y_true: Any, y_pred: Any) -> Tensor:
    y_true, y_pred = paired("mean_absolute_error", y_true, y_pred)
    return _mean_of_last(abs(y_pred - y_true))


def binary_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Tensor:
    y_true, y_pred = paired("binary_crossentropy", y_true, y_pred)
    y_true = y_true * (1 - label_smoothing) + label_smoothing / 2 if label_smoothing else y_true
    if (logits := _known_logits(y_pred, "sigmoid", from_logits)) is None:
        y_pred = _clipped(y_pred)
        return _mean_of_last(-y_true * p.log(y_pred) - (1 - y_true) * p.log1p(-y_pred), axis)
    # One test picks both pieces of the softplus, so its slope is right at 0 too.
    is_positive = logits > 0
    softplus = p.where(is_positive, logits, 0) + p.log1p(p.exp(p.where(is_positive, -logits, logits)))
    return _mean_of_last(softplus - y_true * logits, axis)


def categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Tensor:
    hint = " For integer labels, use sparse_categorical_crossentropy."
    y_true, y_pred = paired("categorical_crossentropy", y_true, y_pred, hint)
    axis = normalize_axis("categorical_crossentropy", axis, y_pred.ndim)
    y_true = y_true * (1 - label_smoothing) + label_smoothing / y_true.shape[axis] if label_smoothing else y_true
    if (logits := _known_logits(y_pred, "softmax", from_logits)) is None:
        return dense_cross_entropy(y_true, p.log(_clipped(y_pred / p.reduce("sum", y_pred, axis, True))), axis)
    return dense_cross_entropy(y_true, p.softmax(logits, axis, log=True), axis)


def sparse_categorical_crossentropy(y_true: Any, y_pred: Any, from_logits: bool = False, *, axis: int = -1) -> Tensor:
    who, y_pred = "sparse_categorical_crossentropy", as_predictions(y_pred)
    logits = _known_logits(y_pred, "softmax", from_logits)
    logits = p.log(_clipped(y_pred)) if logits is None else logits
    axis = normalize_axis(who, axis, logits.ndim)
    if axis != logits.ndim - 1:
        logits = p.transpose(logits, [*range(axis), *range(axis + 1, logits.ndim), axis])
    return p.sparse_cross_entropy(as_labels(who, y_true, logits), logits, who)
