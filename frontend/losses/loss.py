"""Losses as objects, which also weight the samples and reduce them."""

from collections.abc import Callable
from typing import Any

from ...runtime import primitives as p
from ...runtime.convert import convert
from ...runtime.errors import InvalidArgumentError, ShapeError
from ...runtime.tensor import Tensor
from ..arguments import snake_case
from . import functions

_REDUCTIONS = ("sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None)
Reduction = str | None


def weights_for(who: str, values: Tensor, sample_weight: Any) -> Tensor:
    """A weight for each value. The given ones line up from the batch axis on."""
    given = p.cast(sample_weight, values.dtype)
    weights = given[..., 0] if given.ndim == values.ndim + 1 and given.shape[-1] == 1 else given
    weights = p.expand_dims(weights, range(weights.ndim, values.ndim))
    if weights.ndim > values.ndim or any(side not in (1, full) for side, full in zip(weights.shape, values.shape)):
        raise ShapeError(f"{who}: `sample_weight` must fit values of shape {values.shape}, but has {given.shape}.")
    return p.broadcast_to(weights, values.shape)


def ratio_or_zero(total: Any, count: Any) -> Tensor:
    is_empty = p.equal(count, 0)
    return p.where(is_empty, 0, total / p.where(is_empty, 1, count))


class Loss:
    """Subclasses define `call(y_true, y_pred)`, which gives a value for each sample."""

    def __init__(self, name: str | None = None, reduction: Reduction = "sum_over_batch_size") -> None:
        self.name, self.reduction = name or snake_case(type(self).__name__), reduction
        if reduction not in _REDUCTIONS:
            raise InvalidArgumentError(f"{self.name}: `reduction` must be one of {_REDUCTIONS}, but is {reduction!r}.")

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define call(self, y_true, y_pred).")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        y_pred = functions.as_predictions(y_pred)
        values = convert(self.call(self._targets(y_true, y_pred), y_pred))
        weights = None if sample_weight is None else weights_for(self.name, values, sample_weight)
        values = values if weights is None else values * weights
        if self.reduction in ("none", None):
            return values
        if self.reduction == "mean_with_sample_weight" and weights is not None:
            return ratio_or_zero(p.reduce("sum", values), p.reduce("sum", weights))
        return p.reduce("sum" if self.reduction == "sum" or not values.shape.num_elements() else "mean", values)

    def _targets(self, y_true: Any, y_pred: Tensor) -> Tensor:
        return p.cast(y_true, y_pred.dtype)


class FunctionLoss(Loss):
    def __init__(
        self, function: Callable[..., Tensor], reduction: Reduction, name: str | None, **settings: Any
    ) -> None:
        super().__init__(name or getattr(function, "__name__", None), reduction)
        self.function, self._settings = function, settings
        vars(self).update(settings)

    def _targets(self, y_true: Any, y_pred: Tensor) -> Tensor:
        if self.function is functions.sparse_categorical_crossentropy:
            return convert(y_true, op=self.name)  # as floats, large labels would be rounded
        targets = super()._targets(y_true, y_pred)
        return targets[..., None] if (*targets.shape, 1) == y_pred.shape else targets

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return self.function(y_true, y_pred, **self._settings)


class MeanSquaredError(FunctionLoss):
    def __init__(self, reduction: Reduction = "sum_over_batch_size", name: str | None = None) -> None:
        super().__init__(functions.mean_squared_error, reduction, name)


class MeanAbsoluteError(FunctionLoss):
    def __init__(self, reduction: Reduction = "sum_over_batch_size", name: str | None = None) -> None:
        super().__init__(functions.mean_absolute_error, reduction, name)


class _DenseCrossentropy(FunctionLoss):
    _formula: Callable[..., Tensor]

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: Reduction = "sum_over_batch_size",
        name: str | None = None,
    ) -> None:
        super().__init__(
            type(self)._formula, reduction, name, from_logits=from_logits, label_smoothing=label_smoothing, axis=axis
        )


class BinaryCrossentropy(_DenseCrossentropy):
    _formula = functions.binary_crossentropy


class CategoricalCrossentropy(_DenseCrossentropy):
    _formula = functions.categorical_crossentropy


class SparseCategoricalCrossentropy(FunctionLoss):
    def __init__(
        self,
        from_logits: bool = False,
        *,
        reduction: Reduction = "sum_over_batch_size",
        axis: int = -1,
        name: str | None = None,
    ) -> None:
        super().__init__(functions.sparse_categorical_crossentropy, reduction, name, from_logits=from_logits, axis=axis)
