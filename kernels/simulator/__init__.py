"""Runs PTX on the CPU, and reports races, overruns and deadlocks. See docs/simulator.md."""

from .arguments import Pointer, TensorMap, run
from .counters import Counters
from .errors import Fault, Unsupported

__all__ = ["Counters", "Fault", "Pointer", "TensorMap", "Unsupported", "run"]
