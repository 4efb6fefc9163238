"""Elementwise formulas, and the copies that other families build on."""

from .epilogue import Epilogue
from .formula import Formula, Step
from .plan import contiguous, copy, duplicate, evaluate, fill, reshape

__all__ = ["Epilogue", "Formula", "Step", "contiguous", "copy", "duplicate", "evaluate", "fill", "reshape"]
