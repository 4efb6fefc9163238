"""The few names of keras.backend that scripts use."""

from typing import Any

from ..runtime.dtypes import as_dtype
from .arguments import name_counts
from .mixed_precision import set_global_policy

__all__ = ["clear_session", "epsilon", "floatx", "standardize_dtype"]


def clear_session() -> None:
    """Restart automatic names, and return to the float32 policy. Models are freed when they are dropped."""
    name_counts.clear()
    set_global_policy(floatx())


def epsilon() -> float:
    return 1e-7


def floatx() -> str:
    return "float32"


def standardize_dtype(dtype: Any) -> str:
    return as_dtype(floatx() if dtype is None else dtype).name
