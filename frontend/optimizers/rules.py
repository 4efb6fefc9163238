"""Update rules. In a traced step, each weight's whole update fuses into one launch that writes in place."""

import math
from typing import Any

from ...runtime import primitives as p
from ...runtime import variable
from ...runtime.tensor import Tensor
from ..arguments import fraction
from .optimizer import Optimizer, Slots


class SGD(Optimizer):
    def __init__(
        self, learning_rate: float = 0.01, momentum: float = 0.0, nesterov: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.momentum, self.nesterov = fraction("SGD", "momentum", momentum, one_allowed=True), nesterov
        self._slot_groups = (("momentum",),) if momentum else ()

    def _update(self, gradient: Tensor, weight: variable.Variable, rate: Tensor, slots: Slots) -> None:
        change = descent = -gradient * rate
        if slots:
            velocity = slots["momentum"].assign(slots["momentum"] * self.momentum + descent)
            change = velocity * self.momentum + descent if self.nesterov else velocity.read_value()
        weight.assign_add(change)


class Adam(Optimizer):
    def __init__(
        self,
        learning_rate: float = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1, self.beta_2 = fraction("Adam", "beta_1", beta_1), fraction("Adam", "beta_2", beta_2)
        self.epsilon, self.amsgrad = float(epsilon), amsgrad
        self._slot_groups = ("momentum", "velocity"), ("velocity_hat",) if amsgrad else ()

    def _step_size(self) -> Tensor:
        """With both bias corrections folded in. In float32, 1 - 0.999^t would keep only four digits."""
        step = p.cast(self.iterations, "float64")
        first, second = (1 - p.exp(step * math.log(beta)) if beta else 1.0 for beta in (self.beta_1, self.beta_2))
        return p.cast(p.cast(self.learning_rate, "float64") * p.sqrt(p.cast(second, "float64")) / first, "float32")

    def _update(self, gradient: Tensor, weight: variable.Variable, rate: Tensor, slots: Slots) -> None:
        momentum, velocity = slots["momentum"], slots["velocity"]
        momentum.assign_add((gradient - momentum) * (1 - self.beta_1))
        velocity.assign_add((gradient * gradient - velocity) * (1 - self.beta_2))
        if self.amsgrad:
            velocity = slots["velocity_hat"].assign(p.maximum(slots["velocity_hat"], velocity))
        weight.assign_sub(momentum * rate / (p.sqrt(velocity) + self.epsilon))
