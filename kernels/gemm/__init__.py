"""Matrix products."""

from .plan import matmul

__all__ = ["matmul"]
