"""Metrics keep their totals in variables, so updating one is part of the step and needs no wait."""

from collections.abc import Callable
from typing import Any

from ...runtime import primitives as p
from ...runtime import variable
from ...runtime.convert import convert
from ...runtime.dtypes import as_dtype
from ...runtime.tensor import Tensor
from ..arguments import function_name, unique_name
from ..losses.targets import aligned, one_row_a_sample, ratio_or_zero, weights_for
from ..tracking import Owner, held_by, now
from ..variable import Variable


class Metric(Owner):
    """Subclasses make their state with `add_variable`, and define `update_state` and `result`."""

    def __init__(self, dtype: Any = None, name: str | None = None) -> None:
        self.name, self.dtype = name or unique_name(type(self).__name__), as_dtype(dtype or "float32")
        self._made_at = now()
        self._added: list[Variable] = []

    def add_variable(self, shape: Any, initializer: Any, dtype: Any = None, *, name: str | None = None) -> Variable:
        self._added.append(
            Variable(initializer, shape, dtype or self.dtype, trainable=False, autocast=False, name=name)
        )
        return self._added[-1]

    def add_weight(
        self, shape: Any = (), initializer: Any = None, dtype: Any = None, name: str | None = None
    ) -> Variable:
        return self.add_variable(shape, "zeros" if initializer is None else initializer, dtype, name=name)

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
        within_sample = range(1, values.ndim)
        count: Any = len(values) if values.ndim else 1
        if sample_weight is not None:
            weights = weights_for(self.name, values, sample_weight)
            values, count = values * weights, p.reduce("sum", p.reduce("mean", weights, within_sample))
        with variable.whole_step():
            self.total.assign_add(p.reduce("sum", p.reduce("mean", values, within_sample)))
            self.count.assign_add(count)

    def result(self) -> Tensor:
        return ratio_or_zero(self.total, self.count)


class MeanMetricWrapper(Mean):
    """The mean of `fn(y_true, y_pred, **kwargs)`."""

    def __init__(self, fn: Callable[..., Any], name: str | None = None, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(name or function_name(fn), dtype)
        self._fn, self._settings = fn, kwargs

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        y_true, y_pred = convert(y_true, op=self.name), one_row_a_sample(y_pred, sample_weight)
        y_true = p.cast(y_true, y_pred.dtype) if y_true.dtype.is_floating else y_true
        values = convert(self._fn(*aligned(y_true, y_pred), **self._settings))
        if not values.ndim and y_true.ndim:  # one figure for the whole batch, which counts by its size
            values = p.broadcast_to(values, y_true.shape[:1])
        super().update_state(values, sample_weight)
