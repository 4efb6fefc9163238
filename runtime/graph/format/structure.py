"""How a function's arguments and results are nested, as plain data. A tensor is its place among a graph's ends."""

import math
from collections.abc import Callable
from typing import Any

from ...errors import InvalidArgumentError
from ...tensor import Tensor
from . import fields
from .fields import Malformed


def write_structure(value: Any, place_of: Callable[[Tensor], int]) -> dict[str, Any]:
    if isinstance(value, Tensor):
        return {"tensor": place_of(value)}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [write_structure(item, place_of) for item in value]}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: write_structure(item, place_of) for key, item in value.items()}}
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return {"value": value}
    raise InvalidArgumentError(
        "export_function: arguments and results must be tensors, finite numbers, strings or None, in lists, tuples "
        f"and dicts with string keys, but one is {value!r:.80}. Export a function that holds it and takes the rest."
    )


def read_structure(data: Any, tensors: list[Tensor], depth: int = 0) -> Any:
    if not isinstance(data, dict) or len(data) != 1 or depth > fields.MOST_DEPTH:
        raise fields.refuse("an argument or result", f"an object with one key, at most {fields.MOST_DEPTH} deep", data)
    ((kind, content),) = data.items()
    if kind == "tensor":
        return tensors[fields.integer("a tensor's place", content, high=len(tensors) - 1)]
    if kind in ("list", "tuple"):
        items = [read_structure(item, tensors, depth + 1) for item in fields.items(f"a {kind}", content)]
        return items if kind == "list" else tuple(items)
    if kind == "dict" and isinstance(content, dict):
        return {key: read_structure(item, tensors, depth + 1) for key, item in content.items()}
    if kind == "value" and not isinstance(content, list | dict):
        return content
    raise Malformed(f"an argument or result must be a tensor, list, tuple, dict or value, but is {data!r:.80}")
