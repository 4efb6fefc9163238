"""Layers that multiply by a kernel or look up in a table."""

from typing import Any

from ...runtime import primitives as p
from ...runtime.primitives.windows import as_padding, as_pair
from ...runtime.tensor import Tensor
from .. import activations, initializers
from ..arguments import positive_int, refuse_unsupported, require_channels_last
from ..symbolic import PartialShape
from .layer import ANY_RANK, Layer

_PENALTIES = ("kernel_regularizer", "bias_regularizer", "kernel_constraint", "bias_constraint", "lora_rank")


class _Affine(Layer):
    """activation(product(x, kernel) + bias), where the kernel's last two axes are inputs and outputs."""

    _ranks: range

    def __init__(
        self,
        taps: tuple[int, ...],
        outputs: int,
        activation: Any,
        use_bias: bool,
        kernel_initializer: Any,
        bias_initializer: Any,
        **kwargs: Any,
    ) -> None:
        refuse_unsupported(type(self).__name__, **{name: kwargs.pop(name, None) for name in _PENALTIES})
        super().__init__(**kwargs)
        self._taps, self._outputs, self._inputs = taps, outputs, None
        self.activation, self.use_bias = activations.get(activation), use_bias
        self.kernel_initializer, self.bias_initializer = map(initializers.get, (kernel_initializer, bias_initializer))

    def check_input(self, input_shape: PartialShape) -> None:
        self.require_shape(input_shape, self._ranks, -1, self._inputs)

    def build(self, input_shape: Any) -> None:
        self._inputs = input_shape[-1]
        self.kernel = self.add_weight(
            (*self._taps, self._inputs, self._outputs), self.kernel_initializer, name="kernel"
        )
        self.bias = self.add_weight((self._outputs,), self.bias_initializer, name="bias") if self.use_bias else None

    def call(self, inputs: Tensor) -> Any:
        y = self._product(p.cast(inputs, self.compute_dtype))
        return self.activation(y if self.bias is None else y + self.bias)

    def _product(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class Dense(_Affine):
    _ranks = ANY_RANK[2:]

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        self.units = positive_int("Dense", "units", units)
        if "input_dim" in kwargs:
            kwargs["input_shape"] = (kwargs.pop("input_dim"),)
        super().__init__((), self.units, activation, use_bias, kernel_initializer, bias_initializer, **kwargs)

    def _product(self, x: Tensor) -> Tensor:
        return p.matmul(x, self.kernel)


class Conv2D(_Affine):
    _ranks = range(4, 5)

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = (1, 1),
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = (1, 1),
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        require_channels_last("Conv2D", data_format)
        refuse_unsupported("Conv2D", groups=None if groups == 1 else groups)
        self.filters = positive_int("Conv2D", "filters", filters)
        self.kernel_size = as_pair("Conv2D", "kernel_size", kernel_size)
        self.strides, self.padding = as_pair("Conv2D", "strides", strides), as_padding("Conv2D", padding)
        self.dilation_rate = as_pair("Conv2D", "dilation_rate", dilation_rate)
        super().__init__(
            self.kernel_size, self.filters, activation, use_bias, kernel_initializer, bias_initializer, **kwargs
        )

    def _product(self, x: Tensor) -> Tensor:
        return p.conv2d(x, self.kernel, self.strides, self.padding, self.dilation_rate, op=str(self))


class Embedding(Layer):
    """An index outside [0, input_dim) is an error, and voids the step."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: None = None,
        embeddings_constraint: None = None,
        mask_zero: bool = False,
        **kwargs: Any,
    ) -> None:
        refuse_unsupported(
            "Embedding",
            embeddings_regularizer=embeddings_regularizer,
            embeddings_constraint=embeddings_constraint,
            mask_zero=mask_zero,
        )
        super().__init__(**{"autocast": False, **kwargs})  # indices that arrive as floats must not be rounded
        self.input_dim = positive_int("Embedding", "input_dim", input_dim)
        self.output_dim = positive_int("Embedding", "output_dim", output_dim)
        self.embeddings_initializer = initializers.get(embeddings_initializer)

    def build(self, input_shape: Any = None) -> None:
        # Casting the rows that were picked is cheaper than casting the table, and their gradients add in float32.
        shape = self.input_dim, self.output_dim
        self.embeddings = self.add_weight(shape, self.embeddings_initializer, autocast=False, name="embeddings")

    def call(self, inputs: Tensor) -> Tensor:
        return p.cast(p.gather(self.embeddings, inputs, op=str(self)), self.compute_dtype)
