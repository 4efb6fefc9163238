"""Finds the layers, variables and metrics that an object holds, by looking when asked."""

from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")


def held_by(owner: object, kind: type[T]) -> list[T]:
    """Its attributes of this kind, also inside lists, tuples and dicts; each once, in the order they were set."""
    return list(dict.fromkeys(_search(vars(owner), kind)))


def _search(value: object, kind: type[T]) -> Iterator[T]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _search(item, kind)
