"""The base class of optimizers."""

import numbers
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from ...runtime import primitives as p
from ...runtime import variable
from ...runtime.context import scope
from ...runtime.errors import InvalidArgumentError, ShapeError
from ...runtime.tensor import Tensor
from ..arguments import refuse_unsupported, unique_name
from ..variable import Variable

# fmt: off
_UNSUPPORTED = (
    "weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "use_ema", "loss_scale_factor",
    "gradient_accumulation_steps",
)
# fmt: on


class Optimizer:
    """The learning rate and the step count are variables, so a traced step sees each change to them.

    Subclasses name their per-weight state in `slot_names`, and define `update`.
    """

    slot_names: tuple[str, ...] = ()

    def __init__(self, learning_rate: float, *, name: str | None = None, **kwargs: Any) -> None:
        kind = type(self).__name__
        if unknown := kwargs.keys() - _UNSUPPORTED:
            raise TypeError(f"{kind} has no argument `{min(unknown)}`.")
        refuse_unsupported(kind, **kwargs)
        self.name = name or unique_name(kind)
        self.iterations = Variable(0, dtype="int64", trainable=False, name="iteration")
        rate = self._checked_rate(learning_rate)
        self._learning_rate = Variable(rate, None, "float32", False, False, name="learning_rate")
        self._slots: dict[variable.Variable, list[Variable]] = {}

    def _checked_rate(self, rate: Any) -> Any:
        if not isinstance(rate, Tensor) and not (isinstance(rate, numbers.Real) and float(rate) >= 0):
            raise InvalidArgumentError(f"{type(self).__name__}: `learning_rate` must be a number >= 0, not {rate!r}.")
        return rate

    @property
    def learning_rate(self) -> Variable:
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self._learning_rate.assign(self._checked_rate(rate))

    @property
    def variables(self) -> list[Variable]:
        return [self.iterations, self._learning_rate, *(slot for slots in self._slots.values() for slot in slots)]

    def build(self, variables: Iterable[variable.Variable]) -> None:
        """Make the state for those that have none yet, each on its weight's device."""
        for weight in variables:
            if weight not in self._slots:
                with scope(device=weight.placement):
                    self._slots[weight] = [
                        Variable("zeros", weight.shape, weight.dtype, False, False, name=f"{weight.name}_{slot}")
                        for slot in self.slot_names
                    ]

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, variable.Variable]]) -> Variable:
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [weight for _, weight in pairs])
        return self.iterations

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[variable.Variable] | None = None) -> None:
        """One step for all the weights, or, if it raises, for none."""
        weights = list(self._slots if trainable_variables is None else trainable_variables)
        pairs = self._checked_pairs(list(grads), weights)
        self.build(weights)
        with variable.whole_step():
            self.iterations.assign_add(1)
            rate = self.step_size()
            for gradient, weight in pairs:
                self.update(p.cast(gradient, weight.dtype), weight, p.cast(rate, weight.dtype), *self._slots[weight])

    def _checked_pairs(self, grads: list[Any], weights: list[Any]) -> list[tuple[Tensor, variable.Variable]]:
        who = type(self).__name__
        if len(grads) != len(weights) or not all(isinstance(weight, variable.Variable) for weight in weights):
            kinds = sorted({type(weight).__name__ for weight in weights})
            raise InvalidArgumentError(
                f"{who}: expected a Variable for each of {len(grads)} gradients, but got {len(weights)} of {kinds}."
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

    def step_size(self) -> Tensor:
        """What `update` gets as its rate. `iterations` already counts this step."""
        return self._learning_rate.read_value()

    def update(self, gradient: Tensor, weight: variable.Variable, rate: Tensor, *slots: Variable) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update.")
