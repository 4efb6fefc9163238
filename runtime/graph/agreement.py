"""Two branches, or a loop's start and its body, must agree in structure, dtype and shape."""

import textwrap
from typing import Any

from .. import nest
from ..convert import convert
from ..errors import DTypeError, InvalidArgumentError, ShapeError
from ..tensor import Tensor, Value
from .signature import shapes_agree


def as_tensors(op: str, structure: Any) -> Any:
    return nest.map_structure(lambda leaf: leaf if leaf is None else convert(leaf, op=op), structure)


def matched(op: str, first_says: str, first: Any, second_says: str, second: Any, shapes: Any = None) -> Any:
    """`second` as tensors, nested as `first` is. Lists and tuples are alike. `shapes` may allow some sides to vary."""
    if (expected := _outline(first)) != (found := _outline(second)):
        expected, found = (textwrap.shorten(text, 80, placeholder=" ...") for text in (expected, found))
        raise InvalidArgumentError(f"{op}: {first_says} {expected}, but {second_says} {found}. Nest both alike.")
    leaves, result = nest.flatten(first), list[Tensor | None]()
    for place, (like, leaf) in enumerate(zip(leaves, nest.flatten(second))):
        if like is None:
            result.append(None)
            continue
        result.append(tensor := _converted(op, leaf, like))
        where = f" for value {place}" if len(leaves) > 1 else ""
        if tensor.dtype != like.dtype:
            raise DTypeError(
                f"{op}: {first_says} {like.dtype}{where}, but {second_says} {tensor.dtype}. Convert one with `cast`."
            )
        if not shapes_agree(shape := like.shape if shapes is None else shapes[place], tensor.shape):
            raise ShapeError(
                f"{op}: {first_says} shape {shape}{where}, but {second_says} {tensor.shape}. Pad both to one shape."
            )
    return nest.pack_sequence_as(first, result)


def _converted(op: str, leaf: Any, like: Tensor) -> Tensor:
    """A Python number takes the other side's dtype, if it fits."""
    try:
        return convert(leaf, None if isinstance(leaf, Value) else like.dtype, op)
    except DTypeError:
        return convert(leaf, op=op)


def _outline(structure: Any) -> str:
    if isinstance(structure, dict):
        return "{" + ", ".join(sorted(f"{key!r}: {_outline(part)}" for key, part in structure.items())) + "}"
    if isinstance(structure, list | tuple):
        return f"[{', '.join(map(_outline, structure))}]"
    return "None" if structure is None else "tensor"
