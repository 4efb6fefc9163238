"""Normalization."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

from ...runtime import primitives as p
from ...runtime.errors import ShapeError
from ...runtime.primitives.primitive import as_ints, normalize_axis
from ...runtime.tensor import Tensor
from .. import initializers
from ..arguments import fraction
from ..symbolic import PartialShape
from ..variable import Variable
from .layer import Layer

_REGULARIZERS_AND_CONSTRAINTS = dict.fromkeys(
    ["beta_regularizer", "gamma_regularizer", "beta_constraint", "gamma_constraint"]
)


class BatchNormalization(Layer):
    """Computes in float32 under mixed precision. A frozen one uses its moving statistics, even in training."""

    _unsupported: ClassVar = {"synchronized": False, "renorm": False, **_REGULARIZERS_AND_CONSTRAINTS}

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


class LayerNormalization(Layer):
    """Computes in float32 under mixed precision, from inputs that it has not rounded."""

    _unsupported: ClassVar = {"rms_scaling": False, **_REGULARIZERS_AND_CONSTRAINTS}

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.axis, self.epsilon, self.center, self.scale = axis, float(epsilon), center, scale
        self.beta_initializer, self.gamma_initializer = map(initializers.get, (beta_initializer, gamma_initializer))
        self._given_axes = as_ints(str(self), "axis", axis)
        self._sides: tuple[int, ...] = ()

    def _axes(self, rank: int) -> list[int]:
        axes = sorted({normalize_axis(str(self), axis, rank) for axis in self._given_axes})
        if not axes or len(axes) < len(self._given_axes):
            raise ShapeError(
                f"{self}: `axis` must name one or more of the input's {rank} axes, each once, but is {self.axis}."
            )
        return axes

    def _check_input(self, input_shape: PartialShape) -> None:
        self._require_rank(input_shape, 1, or_more=True)
        for axis, built_for in itertools.zip_longest(self._axes(len(input_shape)), self._sides):
            self._require_length(input_shape, axis, built_for)

    def build(self, input_shape: Any) -> None:
        self._sides = tuple(input_shape[axis] for axis in self._axes(len(input_shape)))

        def weight(name: str) -> Variable:
            return self.add_weight(self._sides, getattr(self, f"{name}_initializer"), autocast=False, name=name)

        self.gamma = weight("gamma") if self.scale else None
        self.beta = weight("beta") if self.center else None

    def call(self, inputs: Tensor) -> Tensor:
        wide = self.compute_dtype.wide
        x, axes = p.cast(inputs, wide), self._axes(inputs.ndim)

        def along_axes(weight: Variable) -> Tensor:
            return p.expand_dims(p.cast(weight, wide), [axis for axis in range(x.ndim) if axis not in axes])

        # Centring first keeps the variance, which the mean of the squares would lose beside a large mean.
        deviations = x - p.reduce("mean", x, axes, keepdims=True)
        y = deviations * p.rsqrt(p.reduce("mean", deviations * deviations, axes, keepdims=True) + self.epsilon)
        y = y if self.gamma is None else y * along_axes(self.gamma)
        return p.cast(y if self.beta is None else y + along_axes(self.beta), self.compute_dtype)
