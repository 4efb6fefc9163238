"""Softmax over the last axis, and its cross-entropy with integer labels."""

from .plan import cross_entropy, softmax

__all__ = ["cross_entropy", "softmax"]
