"""Gather, its transpose, and the check that keeps their indices in range."""

from .cpu import CheckFailed
from .plan import check_indices, gather, scatter_add

__all__ = ["CheckFailed", "check_indices", "gather", "scatter_add"]
