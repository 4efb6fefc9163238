"""The base class of optimizers."""

import math
import numbers
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...runtime import primitives as p
from ...runtime import variable
from ...runtime.context import scope
from ...runtime.errors import InvalidArgumentError, ShapeError, UnimplementedError
from ...runtime.tensor import Tensor, Value
from ..arguments import refuse_leftovers, unique_name
from ..variable import Variable

_UNSUPPORTED = {
    "use_ema": False,
    "ema_momentum": 0.99,
    **dict.fromkeys(["weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "ema_overwrite_frequency"]),
    **dict.fromkeys(["loss_scale_factor", "gradient_accumulation_steps"]),
}

Slots = dict[str, Variable]  # one weight's state, by name


class Optimizer:
    """The learning rate and the step count are variables, so a traced step sees each change to them."""

    # The names of each weight's state. `variables` lists one group for all the weights before the next, as Keras does.
    _slot_groups: tuple[tuple[str, ...], ...] = ()

    def __init__(self, learning_rate: float, *, name: str | None = None, **kwargs: Any) -> None:
        kind = type(self).__name__
        if hasattr(self, "update_step") or type(self)._update is Optimizer._update:
            raise UnimplementedError(f"{kind}: custom update rules (`update_step`) are not supported. Use SGD or Adam.")
        refuse_leftovers(kind, kwargs, _UNSUPPORTED)
        self.name = name or unique_name(kind)
        self._iterations = Variable(0, dtype="int64", trainable=False, name="iteration")
        rate = self._checked_rate(learning_rate)
        self._learning_rate = Variable(rate, dtype="float32", trainable=False, autocast=False, name="learning_rate")
        self._slots: dict[variable.Variable, Slots] = {}

    def _checked_rate(self, rate: Any) -> Any:
        number = rate[()] if isinstance(rate, np.ndarray) else rate
        is_number = isinstance(number, numbers.Real) and 0 <= float(number) < math.inf
        if not (is_number or (isinstance(rate, Value) and not rate.ndim)):
            raise InvalidArgumentError(
                f"{type(self).__name__}: `learning_rate` must be a number >= 0, but is {rate!r}. "
                "For a schedule, assign to `optimizer.learning_rate` in a callback."
            )
        return number

    @property
    def learning_rate(self) -> Variable:
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self._learning_rate.assign(self._checked_rate(rate))

    @property
    def iterations(self) -> Variable:
        return self._iterations

    @property
    def variables(self) -> list[Variable]:
        state = [slots[name] for group in self._slot_groups for slots in self._slots.values() for name in group]
        return [self._iterations, self._learning_rate, *state]

    def build(self, variables: Iterable[variable.Variable]) -> None:
        """Make the state for those that have none yet, each on its weight's device."""
        for weight in variables:
            if weight not in self._slots:
                self._slots[weight] = {name: _slot(weight, name) for group in self._slot_groups for name in group}

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, variable.Variable]]) -> Variable:
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [weight for _, weight in pairs])
        return self.iterations

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[variable.Variable] | None = None) -> None:
        """One step for all the weights, or, if it raises, for none."""
        weights = list(self._slots if trainable_variables is None else trainable_variables)
        pairs = self._checked_pairs(list(grads), weights)
        self.build(weights)
        with variable.whole_step(), scope(autocast=None):  # an update inside a layer's `call` keeps full precision
            self._iterations.assign_add(1)
            rate = self._step_size()
            for gradient, weight in pairs:
                self._update(gradient, weight, p.cast(rate, weight.dtype), self._slots[weight])

    def _checked_pairs(self, grads: list[Any], weights: list[Any]) -> list[tuple[Tensor, variable.Variable]]:
        who = type(self).__name__
        if len(grads) != len(weights) or not all(isinstance(weight, variable.Variable) for weight in weights):
            kinds = sorted({type(weight).__name__ for weight in weights})
            raise InvalidArgumentError(
                f"{who}: expected a Variable for each of {len(grads)} gradients, but got {len(weights)} of {kinds}."
            )
        if not weights:
            raise InvalidArgumentError(
                f"{who}: expected gradients, but got none. A model has no weights until its first call, so read "
                "`trainable_weights` after that."
            )
        if missing := [weight.name for gradient, weight in zip(grads, weights) if gradient is None]:
            message = f"{who}: there is no gradient for {', '.join(missing)}. Does the loss depend on them?"
            if len(missing) == len(weights):
                raise InvalidArgumentError(message)
            warnings.warn(message, stacklevel=3)
        pairs = [(p.cast(g, weight.dtype), weight) for g, weight in zip(grads, weights) if g is not None]
        for gradient, weight in pairs:
            if gradient.shape != weight.shape:
                raise ShapeError(f"{who}: '{weight.name}' has shape {weight.shape}, but its gradient {gradient.shape}.")
        return pairs

    def _step_size(self) -> Tensor:
        """What `_update` gets as its rate. `iterations` already counts this step."""
        return self._learning_rate.read_value()

    def _update(self, gradient: Tensor, weight: variable.Variable, rate: Tensor, slots: Slots) -> None:
        raise NotImplementedError


def _slot(weight: variable.Variable, name: str) -> Variable:
    with scope(device=weight.placement):
        return Variable(
            "zeros", weight.shape, weight.dtype, trainable=False, autocast=False, name=f"{weight.name}_{name}"
        )
