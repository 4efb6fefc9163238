"""Metrics keep their totals in variables, so updating one is part of the step and needs no wait."""

from collections.abc import Callable
from typing import Any

from ...runtime import primitives as p
from ...runtime import variable
from ...runtime.dtypes import as_dtype
from ...runtime.tensor import Tensor
from ..arguments import unique_name
from ..losses.functions import as_predictions
from ..losses.loss import ratio_or_zero, weights_for
from ..tracking import held_by
from ..variable import Variable


class Metric:
    """Subclasses make their state with `add_variable`, and define `update_state` and `result`."""

    def __init__(self, dtype: Any = None, name: str | None = None) -> None:
        self.name, self.dtype = name or unique_name(type(self).__name__), as_dtype(dtype or "float32")
        self._added: list[Variable] = []

    def add_variable(self, shape: Any, initializer: Any, dtype: Any = None, *, name: str | None = None) -> Variable:
        self._added.append(Variable(initializer, shape, dtype or self.dtype, False, False, name=name))
        return self._added[-1]

    def add_weight(
        self, shape: Any = (), initializer: Any = "zeros", dtype: Any = None, name: str | None = None
    ) -> Variable:
        return self.add_variable(shape, initializer, dtype, name=name)

    @property
    def variables(self) -> list[variable.Variable]:
        return held_by(self, variable.Variable) + [v for inner in held_by(self, Metric) for v in inner.variables]

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update_state.")

    def result(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define result.")

    def reset_state(self) -> None:
        with variable.whole_step():
            for state in self.variables:
                state.assign(p.zeros_like(state))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.update_state(*args, **kwargs)
        return self.result()


class Mean(Metric):
    def __init__(self, name: str | None = "mean", dtype: Any = None) -> None:
        super().__init__(dtype, name)
        self.total, self.count = self.add_weight(name="total"), self.add_weight(name="count")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        """Each sample counts once, however many values it has."""
        values = p.cast(values, self.dtype)
        if sample_weight is None:
            values = p.reduce("mean", values, range(1, values.ndim))
            count: Any = values.shape.num_elements()
        else:
            weights = weights_for(self.name, values, sample_weight)
            values, count = values * weights, p.reduce("sum", weights)
        with variable.whole_step():
            self.total.assign_add(p.reduce("sum", values))
            self.count.assign_add(count)

    def result(self) -> Tensor:
        return ratio_or_zero(self.total, self.count)


class MeanMetricWrapper(Mean):
    """The mean of `fn(y_true, y_pred, **kwargs)`."""

    def __init__(self, fn: Callable[..., Any], name: str | None = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(name or getattr(fn, "__name__", None) or getattr(fn, "name", None), dtype)
        self._fn, self._settings = fn, kwargs

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        y_pred = as_predictions(y_pred)
        y_true = p.cast(y_true, y_pred.dtype)
        y_true = y_true[..., None] if (*y_true.shape, 1) == y_pred.shape else y_true
        super().update_state(self._fn(y_true, y_pred, **self._settings), sample_weight)
