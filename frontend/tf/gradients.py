"""Decorators that change how a function is differentiated."""

import functools
import types
from collections.abc import Callable
from typing import Any

from ...runtime.graph.gradients import with_custom_gradient, with_recomputed_gradient


class _CustomGradient:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __get__(self, instance: object, owner: type | None = None) -> "_CustomGradient":
        """So that a method's `self` is no argument that needs a gradient."""
        return self if instance is None else _CustomGradient(types.MethodType(self._function, instance))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return with_custom_gradient(self._function, args, kwargs)


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """`f` returns its result and `grad(*upstream)`, which gives a gradient for each positional argument.

    If `f` reads trainable variables, `grad(*upstream, variables)` gives the pair (for arguments, for variables).
    """
    return custom_gradient if f is None else _CustomGradient(_callable("custom_gradient", f))


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Keep none of the values inside `f` for its gradient, but compute them again, with the same random draws."""

    @functools.wraps(_callable("recompute_grad", f), updated=())
    def recomputing(*args: Any, **kwargs: Any) -> Any:
        return with_recomputed_gradient(lambda: f(*args, **kwargs))

    return recomputing


def _callable(op: str, f: Any) -> Callable[..., Any]:
    if not callable(f):
        raise TypeError(f"{op}: expected something callable, but got {type(f).__name__}.")
    return f
