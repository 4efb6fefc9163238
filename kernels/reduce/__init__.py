"""Sums, means, maxima and minima over any axes, of an array or of a formula."""

from .gpu import row_groups
from .plan import reduce, reduce_formula

__all__ = ["reduce", "reduce_formula", "row_groups"]
