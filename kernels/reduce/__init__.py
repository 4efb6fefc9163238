"""Sums, means, maxima and minima over any axes."""

from .plan import reduce, row_groups

__all__ = ["reduce", "row_groups"]
