"""Activation functions."""

from collections.abc import Callable
from typing import Any

from ..runtime import primitives as p
from ..runtime.tensor import Tensor
from . import ops
from .arguments import look_up
from .logits import Origin, link
from .ops.promotion import promote
from .symbolic import recorded

__all__ = ["gelu", "get", "linear", "log_softmax", "relu", "sigmoid", "softmax", "tanh"]

tanh, log_softmax = ops.tanh, ops.log_softmax


def linear(x: Any) -> Any:
    return x


@recorded
def relu(x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0) -> Tensor:
    if negative_slope or threshold:
        (x,) = promote(x, floating=True)
        y = p.where(x <= threshold, negative_slope * (x - threshold) if negative_slope else 0, x)
    else:
        y = p.relu(x)
    return y if max_value is None else p.minimum(*promote(y, max_value))


def gelu(x: Any, approximate: bool = False) -> Any:
    return ops.gelu(x, approximate)


@recorded
def sigmoid(x: Any) -> Tensor:
    (x,) = promote(x, floating=True)
    return link(ops.sigmoid(x), Origin("sigmoid", x))


@recorded
def softmax(x: Any, axis: int = -1) -> Tensor:
    (x,) = promote(x, floating=True)
    y: Tensor = ops.softmax(x, axis)
    return link(y, Origin("softmax", x)) if axis in (-1, y.ndim - 1) else y


_BY_NAME: dict[str, Callable[..., Any]] = {name: globals()[name] for name in __all__ if name != "get"}


def get(identifier: Any) -> Callable[..., Any]:
    """From a name or a function. None is `linear`."""
    if identifier is None:
        return linear
    return identifier if callable(identifier) else look_up("activation", identifier, _BY_NAME)
