"""Where a functional model starts."""

from typing import Any, ClassVar

from ...runtime.dtypes import as_dtype
from ...runtime.errors import InvalidArgumentError
from ..symbolic import Call, KerasTensor
from .layer import Layer
from .shapes import is_shape


class InputLayer(Layer):
    _unsupported: ClassVar = {"sparse": False, "ragged": False, "optional": False, "tensor": None, "input_tensor": None}

    def __init__(
        self,
        shape: Any = None,
        batch_size: int | None = None,
        dtype: Any = None,
        *,
        batch_shape: Any = None,
        input_shape: Any = None,
        **kwargs: Any,
    ) -> None:
        dtype = as_dtype("float32" if dtype is None else dtype)
        super().__init__(dtype=dtype, **kwargs)
        self.batch_shape = _batch_shape(input_shape if shape is None else shape, batch_size, batch_shape)
        self._first_outputs = KerasTensor(self.batch_shape, dtype, name=self.name)
        self._symbolic_calls.append(Call(self, ((), {}), self._first_outputs))
        self.built = True


def _batch_shape(shape: Any, batch_size: Any, batch_shape: Any) -> tuple[int | None, ...]:
    if batch_shape is None:
        sides = (batch_size, *shape) if is_shape(shape) else None
    else:
        sides = batch_shape if shape is None and batch_size is None else None
    if sides is None or not is_shape(sides) or any((side or 0) < 0 for side in sides):
        raise InvalidArgumentError(
            "Input: expected either `shape`, a tuple of lengths such as (784,), or `batch_shape`, such as (None, 784); "
            f"but got shape={shape!r}, batch_size={batch_size!r} and batch_shape={batch_shape!r}."
        )
    return tuple(None if side is None else int(side) for side in sides)


def Input(
    shape: Any = None,
    batch_size: int | None = None,
    dtype: Any = None,
    *,
    batch_shape: Any = None,
    name: str | None = None,
    **kwargs: Any,
) -> KerasTensor:
    """`shape` leaves out the batch. A side that may be any length is None."""
    return InputLayer(shape, batch_size, dtype, batch_shape=batch_shape, name=name, **kwargs).output
