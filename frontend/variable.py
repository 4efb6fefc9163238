"""Keras's variable."""

from typing import Any

import numpy as np

from ..runtime import primitives, variable
from ..runtime.convert import convert, dtype_of
from ..runtime.errors import InvalidArgumentError, ShapeError
from ..runtime.tensor import Tensor, Value
from . import initializers
from .arguments import unique_name


class Variable(variable.Variable):
    """Starts from a value, or from an initializer and a shape. What is assigned to it is cast to its dtype."""

    def __init__(
        self,
        initializer: Any,
        shape: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        autocast: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        name = name or unique_name("variable")
        is_rule = isinstance(initializer, str) or callable(initializer)
        if is_rule and (shape is None or None in (shape := (shape,) if np.isscalar(shape) else tuple(shape))):
            raise InvalidArgumentError(f"Variable '{name}': an initializer needs a fully known shape, but got {shape}.")
        if is_rule:
            dtype = dtype or "float32"
            super().__init__(
                lambda: primitives.cast(initializers.get(initializer)(shape, dtype=dtype), dtype), trainable, name=name
            )
        else:
            super().__init__(
                primitives.cast(initializer, dtype or dtype_of(initializer, "Variable")), trainable, name=name
            )
        if shape is not None and self.shape != tuple(shape):
            raise ShapeError(f"Variable '{name}': expected a first value of shape {shape}, but got {self.shape}.")
        self.autocast = autocast

    @property
    def value(self) -> Tensor:
        return convert(self)

    def _convert(self, value: Any, op: str) -> Tensor:
        value = value.read_value() if isinstance(value, variable.Variable) else value
        return super()._convert(primitives.cast(value, self.dtype) if isinstance(value, Value) else value, op)
