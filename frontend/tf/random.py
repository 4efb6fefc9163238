"""Random tensors from the global generators. Every call draws anew, even with a `seed`, which only picks the stream."""

from typing import Any

from ...runtime import primitives as p
from ...runtime.dtypes import as_dtype
from ...runtime.errors import InvalidArgumentError
from ...runtime.generator import next_state, streams
from ...runtime.tensor import Tensor
from ..random import scaled_uniform, uniform_integers
from .arrays import Name

__all__ = ["normal", "set_seed", "truncated_normal", "uniform"]


def set_seed(seed: int | None) -> None:
    streams.reseed(seed)


def uniform(
    shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = "float32", seed: int | None = None, name: Name = None
) -> Tensor:
    if not as_dtype(dtype).is_integer:
        return scaled_uniform(next_state(streams.state(seed)), shape, minval, 1 if maxval is None else maxval, dtype)
    if maxval is None:
        raise InvalidArgumentError(f"random.uniform: {as_dtype(dtype)} values need a `maxval`.")
    return uniform_integers(next_state(streams.state(seed)), shape, minval, maxval, dtype)


def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", seed: int | None = None, name: Name = None
) -> Tensor:
    return p.random_normal(next_state(streams.state(seed)), shape, dtype) * stddev + mean


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = "float32", seed: int | None = None, name: Name = None
) -> Tensor:
    return p.random_normal(next_state(streams.state(seed)), shape, dtype, within=2) * stddev + mean
