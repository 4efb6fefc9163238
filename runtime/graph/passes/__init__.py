"""The passes that take a trace to the step that is lowered, one to a file."""

from .pipeline import optimize
from .step import Step, resolve_state

__all__ = ["Step", "optimize", "resolve_state"]
