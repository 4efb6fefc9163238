"""Elementwise formulas, and the copies that other families build on."""

from .epilogue import Epilogue
from .formula import Formula, Step
from .plan import aligned, contiguous, copy, duplicate, evaluate, fill, reshape

__all__ = ["Epilogue", "Formula", "Step", "aligned", "contiguous", "copy", "duplicate", "evaluate", "fill", "reshape"]
