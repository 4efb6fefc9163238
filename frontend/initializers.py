"""First values for weights. They are drawn on the host, so a seed gives the same model on every device."""

import math
from typing import Any

import numpy as np

from ..kernels.dtypes import Array
from ..runtime import primitives
from ..runtime.errors import InvalidArgumentError, ShapeError
from ..runtime.tensor import Tensor
from . import seeds
from .arguments import look_up, snake_case

# fmt: off
__all__ = [
    "Constant", "GlorotNormal", "GlorotUniform", "HeNormal", "HeUniform", "Initializer", "LecunNormal", "LecunUniform",
    "Ones", "RandomNormal", "RandomUniform", "TruncatedNormal", "VarianceScaling", "Zeros", "get",
]
# fmt: on

_TRUNCATED_DEVIATION = 0.87962566103423978  # of a standard normal that is cut off at two deviations


class Initializer:
    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(shape, dtype=None).")


class Constant(Initializer):
    def __init__(self, value: Any = 0.0) -> None:
        self.value = value

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        try:
            values = np.broadcast_to(np.asarray(self.value), shape)
        except ValueError:
            raise ShapeError(f"Constant: a value of shape {np.shape(self.value)} cannot fill shape {shape}.") from None
        return primitives.cast(values, dtype or "float32")


class Zeros(Constant):
    def __init__(self) -> None:
        super().__init__(0)


class Ones(Constant):
    def __init__(self) -> None:
        super().__init__(1)


class _Random(Initializer):
    """With a seed, every call gives the same values. Without one, each call draws anew."""

    seed: int | None

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        return primitives.cast(self._draw(np.random.default_rng(seeds.or_fresh(self.seed)), shape), dtype or "float32")

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError


class RandomUniform(_Random):
    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: int | None = None) -> None:
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.uniform(self.minval, self.maxval, shape)


class RandomNormal(_Random):
    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: int | None = None) -> None:
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.normal(self.mean, self.stddev, shape)


class TruncatedNormal(RandomNormal):
    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        values = rng.standard_normal(shape)
        while (far := np.abs(values) > 2).any():
            values[far] = rng.standard_normal(far.sum())
        return values * self.stddev + self.mean


class VarianceScaling(_Random):
    def __init__(
        self, scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal", seed: int | None = None
    ) -> None:
        distributions = "truncated_normal", "normal", "untruncated_normal", "uniform"
        if scale <= 0 or mode not in ("fan_in", "fan_out", "fan_avg") or distribution not in distributions:
            raise InvalidArgumentError(
                f"VarianceScaling: expected a positive scale, a mode of fan_in, fan_out or fan_avg, and one of "
                f"{', '.join(distributions)}; but got {scale}, {mode!r} and {distribution!r}."
            )
        self.scale, self.mode, self.distribution, self.seed = scale, mode, distribution, seed

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        *taps, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
        fan = math.prod(taps) * {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        deviation = math.sqrt(self.scale / max(1, fan))
        if self.distribution == "uniform":
            return rng.uniform(-1, 1, shape) * (deviation * math.sqrt(3))
        if self.distribution == "untruncated_normal":
            return rng.normal(0, deviation, shape)
        return TruncatedNormal(0, deviation / _TRUNCATED_DEVIATION)._draw(rng, shape)


class _Preset(VarianceScaling):
    _settings: tuple[float, str, str]

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(*self._settings, seed)


class GlorotUniform(_Preset):
    _settings = 1.0, "fan_avg", "uniform"


class GlorotNormal(_Preset):
    _settings = 1.0, "fan_avg", "truncated_normal"


class HeUniform(_Preset):
    _settings = 2.0, "fan_in", "uniform"


class HeNormal(_Preset):
    _settings = 2.0, "fan_in", "truncated_normal"


class LecunUniform(_Preset):
    _settings = 1.0, "fan_in", "uniform"


class LecunNormal(_Preset):
    _settings = 1.0, "fan_in", "truncated_normal"


_BY_NAME = {snake_case(name): globals()[name] for name in __all__ if name not in ("Initializer", "get")}
_BY_NAME |= {"uniform": RandomUniform, "normal": RandomNormal}


def get(identifier: Any) -> Any:
    """From a name, a class, or anything that can be called with a shape and a dtype. None stays None."""
    found = identifier if identifier is None or callable(identifier) else look_up("initializer", identifier, _BY_NAME)
    return found() if isinstance(found, type) else found
