"""A stack of layers."""

from collections.abc import Iterable
from typing import Any

from ...runtime.errors import InvalidArgumentError
from ..layers import Input, InputLayer, Layer
from ..layers.layer import is_shape
from ..symbolic import KerasTensor
from .model import Model
from .wiring import Wiring, require_unique_names


class Sequential(Model):
    """If it starts with an Input, each layer is built as it is added; otherwise on the first call."""

    def __init__(self, layers: Iterable[Any] | None = None, trainable: bool = True, name: str | None = None) -> None:
        super().__init__(name=name, trainable=trainable, autocast=False)
        self._layers: list[Layer] = []
        for layer in [] if layers is None else layers:
            self.add(layer)

    def add(self, layer: Any) -> None:
        layer = layer.output if isinstance(layer, InputLayer) else layer
        is_first = not (self._layers or self._wiring)
        if is_first and isinstance(layer, KerasTensor):
            return self._wire(layer, layer)
        if not isinstance(layer, Layer):
            raise InvalidArgumentError(f"{self} takes an Input first, and then layers, but got {layer!r}.")
        require_unique_names(str(self), [*self._layers, layer])
        if is_first and layer.declared_input_shape is not None:
            self.add(Input(layer.declared_input_shape))
        if self._wiring:
            self._wire(self._wiring.inputs, layer(self._wiring.outputs))
        self._layers.append(layer)
        if not self.trainable:
            layer.trainable = False

    def _wire(self, inputs: Any, outputs: Any) -> None:
        self._wiring, self.built = Wiring(str(self), inputs, outputs), True

    def build(self, input_shape: Any = None) -> None:
        if self._wiring or not is_shape(input_shape):
            return
        outputs = inputs = Input(batch_shape=input_shape)
        for layer in self._layers:
            outputs = layer(outputs)
        self._wire(inputs, outputs)

    def _build_for(self, args: tuple[Any, ...]) -> None:
        """With no Input to hold it to one shape and dtype, each layer builds itself as the call reaches it."""
        self.built = True

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if self._wiring:
            (inputs,) = self._wiring.conform(inputs)
        for layer in self._layers:
            inputs = layer(inputs)
        return inputs
