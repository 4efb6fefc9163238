"""`TensorSpec`, and holding a function's arguments to its `input_signature`."""

import inspect
import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .. import nest
from ..context import scope
from ..convert import convert
from ..devices import CPU
from ..dtypes import as_dtype
from ..errors import InvalidArgumentError, ShapeError
from ..tensor import Spec, TensorShape, Value

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class TensorSpec:
    """A dtype and a shape. A side of None is any length, and a shape of None is any shape."""

    def __init__(self, shape: Any, dtype: Any = "float32", name: str | None = None) -> None:
        self.shape: Any = None if shape is None else _partial_shape(shape)
        self.dtype, self.name = as_dtype(dtype), name

    @classmethod
    def from_tensor(cls, tensor: Value, name: str | None = None) -> Self:
        return cls(tensor.shape, tensor.dtype, name)

    @classmethod
    def from_spec(cls, spec: "TensorSpec", name: str | None = None) -> Self:
        return cls(spec.shape, spec.dtype, name or spec.name)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        return self.dtype == as_dtype(spec_or_tensor.dtype) and shapes_agree(self.shape, spec_or_tensor.shape)

    def concrete(self, who: str) -> Spec:
        if self.shape is None or None in self.shape:
            raise ShapeError(f"{who}: graphs have concrete shapes, but got {self}. Give the length of every side.")
        return Spec(self.shape, self.dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype.name}{name})"


def _partial_shape(shape: Any) -> TensorShape:
    try:
        sides: list[Any] = [None if side is None else operator.index(side) for side in shape]
    except TypeError:
        sides = [operator.index(shape) if isinstance(shape, int) else -1]
    if any(side is not None and side < 0 for side in sides):
        raise ShapeError(f"TensorSpec: each side must be a length, or None for any, but the shape is {shape!r}.")
    return TensorShape(sides)


def shapes_agree(a: Sequence[int | None] | None, b: Sequence[int | None] | None) -> bool:
    return a is None or b is None or (len(a) == len(b) and all(m is None or n is None or m == n for m, n in zip(a, b)))


def checked_signature(specs: Any) -> tuple[Any, ...]:
    if not isinstance(specs, list | tuple) or not all(isinstance(spec, TensorSpec) for spec in nest.flatten(specs)):
        raise TypeError(f"function: `input_signature` must be a list of TensorSpecs, nested or not, but is {specs!r}.")
    return tuple(specs)


def conform(
    who: str, parameters: inspect.Signature, specs: Sequence[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Arguments:
    """The specs describe the leading parameters, whose values become tensors."""
    bound = parameters.bind(*args, **kwargs)
    bound.apply_defaults()
    if len(bound.args) < len(specs):
        raise TypeError(f"{who}: `input_signature` describes {len(specs)} arguments, but there are {len(bound.args)}.")
    leading = [
        _conformed(f"{who}: argument {place}", spec, value)
        for place, (spec, value) in enumerate(zip(specs, bound.args))
    ]
    return (*leading, *bound.args[len(specs) :]), bound.kwargs


def _conformed(who: str, spec: Any, value: Any) -> Any:
    if isinstance(spec, dict):
        if isinstance(value, dict) and value.keys() == spec.keys():
            return {key: _conformed(f"{who}[{key!r}]", spec[key], value[key]) for key in value}
        found = f"keys {list(value)}" if isinstance(value, dict) else type(value).__name__
    elif isinstance(spec, list | tuple):
        if isinstance(value, list | tuple) and len(value) == len(spec):
            items = [_conformed(f"{who}[{place}]", *pair) for place, pair in enumerate(zip(spec, value))]
            return nest.pack_sequence_as(spec, nest.flatten(items))
        found = f"{len(value)} items" if isinstance(value, list | tuple) else type(value).__name__
    else:
        try:
            tensor = _as_tensor(value, spec)
        except InvalidArgumentError as error:
            found = f"a value that does not convert ({error})"
        else:
            if spec.is_compatible_with(tensor):
                return tensor
            found = f"shape {tensor.shape} and dtype {tensor.dtype}"
    raise TypeError(f"{who} must match {spec} of `input_signature`, but got {found}. Convert it, or widen the spec.")


def _as_tensor(value: Any, spec: TensorSpec) -> Value:
    if isinstance(value, Value):
        return convert(value)
    if not isinstance(value, np.ndarray):
        return convert(value, spec.dtype, "function")
    with scope(device=CPU):  # a graph uploads it straight to where it is read
        return convert(value, spec.dtype, "function")
