"""The passes that take a trace to the step that is lowered, one to a file."""

from .pipeline import optimize
from .registry import configuration
from .step import Step, resolve_state

__all__ = ["Step", "configuration", "optimize", "resolve_state"]
