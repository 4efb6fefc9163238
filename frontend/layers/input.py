"""Where a functional model starts."""

from typing import Any

from ...runtime.errors import InvalidArgumentError
from ..symbolic import Call, KerasTensor
from .layer import Layer, is_shape


class InputLayer(Layer):
    def __init__(
        self,
        shape: Any = None,
        batch_size: int | None = None,
        dtype: Any = None,
        *,
        batch_shape: Any = None,
        name: str | None = None,
        input_shape: Any = None,
    ) -> None:
        super().__init__(name=name)
        shape = input_shape if shape is None else shape
        given = batch_shape if shape is None else shape
        if (shape is None) == (batch_shape is None) or not is_shape(given) or any((side or 0) < 0 for side in given):
            raise InvalidArgumentError(
                f"Input: expected one of `shape` and `batch_shape`, as a tuple of lengths such as (784,), "
                f"but got {shape!r} and {batch_shape!r}."
            )
        sides = given if shape is None else (batch_size, *given)
        self.batch_shape = tuple(None if side is None else int(side) for side in sides)
        self._first_outputs = KerasTensor(self.batch_shape, dtype or "float32", self.name)
        self._calls.append(Call(self, ((), {}), self._first_outputs))
        self.built = True


def Input(
    shape: Any = None,
    batch_size: int | None = None,
    dtype: Any = None,
    *,
    batch_shape: Any = None,
    name: str | None = None,
) -> KerasTensor:
    """`shape` leaves out the batch. A side that may be any length is None."""
    return InputLayer(shape, batch_size, dtype, batch_shape=batch_shape, name=name).output
