"""Model: a layer that can be trained. Made from inputs and outputs, it replays the calls recorded between them."""

from collections.abc import Callable
from typing import Any

from ...runtime import nest
from ...runtime.errors import InvalidArgumentError
from ..arguments import unique_name
from ..layers import Layer
from ..layers.layer import symbolic_like
from ..symbolic import infer_outputs
from ..tracking import held_by
from .loops import Loops
from .summary import print_summary
from .wiring import Wiring


class Model(Loops):
    """Either `Model(inputs, outputs)`, or a subclass that defines `call`."""

    def __init__(self, inputs: Any = None, outputs: Any = None, name: str | None = None, **kwargs: Any) -> None:
        is_functional = inputs is not None or outputs is not None
        default_name = unique_name("functional") if is_functional and type(self) is Model and not name else None
        super().__init__(name=name or default_name, **kwargs)
        self._wiring: Wiring | None = None
        if is_functional:
            self._wiring = Wiring(str(self), inputs, outputs)
            self._layers = self._wiring.layers
            self.autocast, self.built = False, True  # each Input says what it takes
            if not self._trainable:
                self._trainable, self.trainable = True, False

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if self._wiring is None:
            return super().call(inputs)
        return self._wiring.run(inputs)

    def build(self, input_shape: Any) -> None:
        """Builds the layers inside by tracing `call`, unless a subclass has a `build` of its own."""
        if type(self).build is Model.build:
            self.built = True
            infer_outputs(self._run, (symbolic_like(input_shape, self.compute_dtype),), {})

    def _build_for(self, args: tuple[Any, ...]) -> None:
        self.built |= type(self).build is Model.build  # the call itself builds the layers, from the true dtypes
        super()._build_for(args)

    @property
    def layers(self) -> list[Layer]:
        return held_by(self, Layer)

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        layers = self.layers
        if name is None and index is not None and -len(layers) <= index < len(layers):
            return layers[index]
        if index is None and (found := [layer for layer in layers if layer.name == name]):
            return found[0]
        names = ", ".join(layer.name for layer in layers)
        raise InvalidArgumentError(
            f"{self} has no layer with name {name!r} and index {index}. Its layers are: {names}."
        )

    def _wired(self) -> Wiring:
        if self._wiring is None:
            raise AttributeError(f"{self} has no symbolic inputs or outputs, because it does not start from an Input.")
        return self._wiring

    @property
    def input(self) -> Any:
        return self._wired().inputs

    @property
    def output(self) -> Any:
        return self._wired().outputs

    @property
    def inputs(self) -> list[Any]:
        return nest.flatten(self.input)

    @property
    def outputs(self) -> list[Any]:
        return nest.flatten(self.output)

    @property
    def input_shape(self) -> Any:
        return nest.map_structure(lambda x: x.shape, self.input)

    @property
    def output_shape(self) -> Any:
        return nest.map_structure(lambda y: y.shape, self.output)

    def summary(self, line_length: int | None = None, *, print_fn: Callable[[str], object] | None = None) -> None:
        """Print each layer's output shape and number of parameters."""
        print_summary(self, self.layers, line_length, print_fn)
