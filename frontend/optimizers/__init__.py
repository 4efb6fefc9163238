"""Optimizers."""

from typing import Any

from ..arguments import look_up
from .optimizer import Optimizer
from .rules import SGD, Adam

__all__ = ["SGD", "Adam", "Optimizer", "get"]

_BY_NAME: dict[str, Any] = {"sgd": SGD, "adam": Adam}


def get(identifier: Any) -> Optimizer:
    """From a name, a class or an Optimizer."""
    found = identifier if isinstance(identifier, Optimizer | type) else look_up("optimizer", identifier, _BY_NAME)
    return found() if isinstance(found, type) else found
