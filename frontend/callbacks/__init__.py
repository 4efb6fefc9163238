"""Hooks into fit, evaluate and predict."""

from .callback import Callback, History

__all__ = ["Callback", "History"]
