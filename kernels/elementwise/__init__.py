"""Elementwise formulas, and the copies that other families build on."""

from .formula import Formula, Step
from .plan import contiguous, copy, duplicate, evaluate, fill, reshape

__all__ = ["Formula", "Step", "contiguous", "copy", "duplicate", "evaluate", "fill", "reshape"]
