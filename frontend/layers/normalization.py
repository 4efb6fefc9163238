"""Normalization."""

from typing import Any, ClassVar

from ...runtime import primitives as p
from ...runtime.tensor import Tensor
from .. import initializers
from ..arguments import fraction
from ..symbolic import PartialShape
from ..variable import Variable
from .layer import Layer


class BatchNormalization(Layer):
    """Computes in float32 under mixed precision. A frozen one uses its moving statistics, even in training."""

    _unsupported: ClassVar = {
        "synchronized": False,
        "renorm": False,
        **dict.fromkeys(["beta_regularizer", "gamma_regularizer", "beta_constraint", "gamma_constraint"]),
    }

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis, self.epsilon, self.center, self.scale = int(axis), float(epsilon), center, scale
        self.momentum = fraction(str(self), "momentum", momentum, one_allowed=True)
        self.beta_initializer, self.gamma_initializer = map(initializers.get, (beta_initializer, gamma_initializer))
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)
        self._channels: int | None = None

    def _check_input(self, input_shape: PartialShape) -> None:
        self._require_rank(input_shape, max(2, self.axis + 1, -self.axis), or_more=True)
        self._require_length(input_shape, self.axis, self._channels)

    def build(self, input_shape: Any) -> None:
        self._channels = input_shape[self.axis]

        def weight(name: str, trainable: bool) -> Variable:
            initializer = getattr(self, f"{name}_initializer")
            return self.add_weight((self._channels,), initializer, trainable=trainable, autocast=False, name=name)

        self.gamma = weight("gamma", True) if self.scale else None
        self.beta = weight("beta", True) if self.center else None
        self.moving_mean, self.moving_variance = weight("moving_mean", False), weight("moving_variance", False)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        wide = self.compute_dtype.wide
        x = p.cast(inputs, wide)
        others = [axis for axis in range(x.ndim) if axis != self.axis % x.ndim]

        def along_axis(vector: Any) -> Tensor:
            return p.expand_dims(p.cast(vector, wide), others)

        if training and self.trainable and x.shape.num_elements():  # an empty batch has no statistics
            mean = p.reduce("mean", x, others)
            deviations = x - along_axis(mean)
            variance = p.reduce("mean", deviations * deviations, others)
            for moving, seen in (self.moving_mean, mean), (self.moving_variance, variance):
                moving.assign(p.cast(moving, wide) * self.momentum + p.stop_gradient(seen) * (1 - self.momentum))
        else:
            deviations, variance = x - along_axis(self.moving_mean), p.cast(self.moving_variance, wide)
        factor = p.rsqrt(variance + self.epsilon)
        y = deviations * along_axis(factor if self.gamma is None else factor * p.cast(self.gamma, wide))
        return p.cast(y if self.beta is None else y + along_axis(self.beta), self.compute_dtype)
