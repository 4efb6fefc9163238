"""Checks of the plain values in a file. JSON's types are tested exactly: a bool is no int, and neither is 1.0."""

import math
import reprlib
from collections.abc import Collection
from typing import Any

from ....kernels.elementwise import Step
from ....kernels.operand import Shape
from ...dtypes import DTYPES, DType
from ...tensor import Spec

MOST_NODES = 1_000_000
MOST_DEPTH = 32
MOST_AXES = 64
MOST_ELEMENTS = 2**40
MOST_CHARACTERS = 1000


class Malformed(Exception):
    """Says what is wrong with a value. Its catchers add where it is."""


def refuse(what: str, expected: str, value: Any) -> Malformed:
    return Malformed(f"{what} must be {expected}, but is {reprlib.repr(value)}")


def record(what: str, value: Any, keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise refuse(what, "an object", value)
    if value.keys() != set(keys):
        raise Malformed(f"{what} must have the keys {sorted(keys)}, but has {reprlib.repr(sorted(value))}")
    return value


def items(what: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise refuse(what, "a list", value)
    return value


def flag(what: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise refuse(what, "true or false", value)
    return value


def text(what: str, value: Any) -> str:
    if not isinstance(value, str) or len(value) > MOST_CHARACTERS or not "".join(value.split()).isprintable():
        raise refuse(what, f"printable text of at most {MOST_CHARACTERS} characters", value)
    return value


def integer(what: str, value: Any, low: int = 0, high: int = MOST_ELEMENTS) -> int:
    if type(value) is not int or not low <= value <= high:
        raise refuse(what, f"an integer from {low} to {high}", value)
    return value


def signed(what: str, value: Any) -> int:
    return integer(what, value, -MOST_ELEMENTS)


def per_axis(what: str, value: Any, low: int = 0) -> tuple[int, ...]:
    if len(items(what, value)) > MOST_AXES:
        raise refuse(what, f"a list of at most {MOST_AXES} integers", value)
    return tuple(integer(f"each of {what}", number, low) for number in value)


def steps(what: str, value: Any) -> tuple[int, ...]:
    return per_axis(what, value, -MOST_ELEMENTS)


def pair(what: str, value: Any) -> tuple[int, ...]:
    if len(items(what, value)) != 2:
        raise refuse(what, "a height and a width", value)
    return per_axis(what, value)


def shape(what: str, value: Any) -> Shape:
    sides = per_axis(what, value)
    if math.prod(side or 1 for side in sides) > MOST_ELEMENTS:  # the sides of an empty tensor still make its strides
        raise refuse(what, "the shape of at most 2^40 elements", value)
    return sides


def dtype(what: str, value: Any) -> DType:
    if not isinstance(value, str) or value not in DTYPES:
        raise refuse(what, f"one of {', '.join(DTYPES)}", value)
    return DTYPES[value]


def declaration(what: str, value: Any) -> tuple[int, Spec]:
    fields = record(what, value, ("id", "dtype", "shape"))
    spec = Spec(shape(f"the shape of {what}", fields["shape"]), dtype(f"the dtype of {what}", fields["dtype"]))
    return integer(f"the id of {what}", fields["id"]), spec


def literal(value: Any) -> Step:
    fields = record("a literal", value, ("dtype", "value"))
    kind, number = dtype("a literal's dtype", fields["dtype"]), fields["value"]
    what = f"a {kind} literal"
    if kind.is_bool:
        return Step.constant(flag(what, number), kind)
    if kind.is_integer:
        low = -(2 ** (8 * kind.size - 1)) if kind.kind == "i" else 0
        return Step.constant(integer(what, number, low, low + 2 ** (8 * kind.size) - 1), kind)
    # Other writers of JSON spell 2.0 as 2.
    if type(number) is not float and number not in ("nan", "inf", "-inf"):
        number = integer(what, number, -(2**1023), 2**1023) if type(number) is int else None
    if number is None:
        raise refuse(what, 'a number, "nan", "inf" or "-inf"', fields["value"])
    return Step.constant(float(number), kind)
