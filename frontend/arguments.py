"""Checks on the arguments of constructors and functions."""

import collections
import difflib
import numbers
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from ..runtime.errors import InvalidArgumentError, UnimplementedError

T = TypeVar("T")

name_counts: collections.Counter[str] = collections.Counter()


def snake_case(name: str) -> str:
    """As Keras spells it: MaxPooling2D is max_pooling2d, and ReLU is re_lu."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


def unique_name(kind: str) -> str:
    base = snake_case(kind)
    name_counts[base] += 1
    return base if name_counts[base] == 1 else f"{base}_{name_counts[base] - 1}"


def refuse_unsupported(who: str, **arguments: Any) -> None:
    """For arguments that Keras or TensorFlow has and kernelflow lacks. Each must be None, False or 0."""
    for name, value in arguments.items():
        if value is not None and not (isinstance(value, int) and not value):
            raise UnimplementedError(f"{who}: `{name}` is not supported, but was given as {value!r}. Leave it out.")


def require_channels_last(who: str, data_format: str | None) -> None:
    if data_format not in (None, "channels_last", "NHWC"):
        raise UnimplementedError(f"{who}: channels must come last, but `data_format` is {data_format!r}. Transpose.")


def positive_int(who: str, name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InvalidArgumentError(f"{who}: `{name}` must be a positive int, but is {value!r}.")
    return int(value)


def fraction(who: str, name: str, value: Any, one_allowed: bool = False) -> float:
    if not isinstance(value, numbers.Real) or not (0 <= float(value) < 1 or (one_allowed and float(value) == 1)):
        raise InvalidArgumentError(f"{who}: `{name}` must lie in [0, 1{']' if one_allowed else ')'}, but is {value!r}.")
    return float(value)


def look_up(kind: str, identifier: Any, known: Mapping[str, T]) -> T:
    """By name, whatever its case and underscores."""
    if isinstance(identifier, str):
        for name, found in known.items():
            if name.replace("_", "").lower() == identifier.replace("_", "").lower():
                return found
    close = difflib.get_close_matches(str(identifier).lower(), known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Use one of {', '.join(known)}."
    raise InvalidArgumentError(f"There is no {kind} called {identifier!r}. {hint}")
