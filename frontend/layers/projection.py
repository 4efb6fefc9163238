"""The dense layer inside attention, whose features may span several axes."""

import math
from typing import Any

from ...runtime import primitives as p
from ...runtime.errors import ShapeError
from ...runtime.tensor import Tensor
from ..initializers import VarianceScaling
from ..symbolic import PartialShape
from .layer import Layer


class Projection(Layer):
    """Maps last axes of `input_sides` to last axes of `output_sides`. Its kernel has both."""

    def __init__(
        self,
        input_sides: tuple[int, ...],
        output_sides: tuple[int, ...],
        use_bias: bool,
        kernel_initializer: Any,
        bias_initializer: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_sides, self.output_sides, self.use_bias = input_sides, output_sides, use_bias
        self.kernel_initializer, self.bias_initializer = kernel_initializer, bias_initializer
        self._matrix_shape = math.prod(input_sides), math.prod(output_sides)

    def _check_input(self, input_shape: PartialShape) -> None:
        if input_shape is not None and tuple(input_shape[-len(self.input_sides) :]) != self.input_sides:
            raise ShapeError(
                f"{self} expects a shape that ends in {self.input_sides}, but received {input_shape}. "
                "Pass the features that its attention layer was built for."
            )

    def build(self, input_shape: Any = None) -> None:
        def as_matrix(shape: Any, dtype: Any = None) -> Tensor:
            return p.reshape(self.kernel_initializer(self._matrix_shape, dtype), shape)

        # Given three axes, it would take the first for a convolution's taps, and get both fans wrong.
        initializer = as_matrix if isinstance(self.kernel_initializer, VarianceScaling) else self.kernel_initializer
        self.kernel = self.add_weight((*self.input_sides, *self.output_sides), initializer, name="kernel")
        self.bias = self.add_weight(self.output_sides, self.bias_initializer, name="bias") if self.use_bias else None

    def call(self, inputs: Tensor) -> Tensor:
        leading = inputs.shape[: -len(self.input_sides)]
        rows = p.reshape(p.cast(inputs, self.compute_dtype), (math.prod(leading), self._matrix_shape[0]))
        y = p.matmul(rows, p.reshape(self.kernel, self._matrix_shape))
        if self.bias is not None:  # while still flat, so that no view parts it from the product
            y = y + p.reshape(self.bias, self._matrix_shape[1:])
        return p.reshape(y, (*leading, *self.output_sides))
