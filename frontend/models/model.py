"""Model: a layer that can be trained. Made from inputs and outputs, it replays the calls recorded between them."""

from collections.abc import Callable
from typing import Any

from ...runtime import nest
from ...runtime.errors import InvalidArgumentError
from ..arguments import refuse_leftovers, unique_name
from ..layers import Layer
from ..layers.calling import Args, Kwargs, inside_call
from ..layers.shapes import symbolic_like
from ..symbolic import infer_outputs
from ..tracking import held_by
from .loops import Loops
from .summary import print_summary
from .wiring import Wiring, unwrapped

_SUMMARY_UNSUPPORTED = {"positions": None, "expand_nested": False, "show_trainable": False, "layer_range": None}


class Model(Loops):
    """Either `Model(inputs, outputs)`, or a subclass that defines `call`."""

    def __init__(self, inputs: Any = None, outputs: Any = None, name: str | None = None, **kwargs: Any) -> None:
        is_functional = inputs is not None or outputs is not None
        if is_functional and type(self) is Model:
            name = name or unique_name("functional")
        super().__init__(name=name, **kwargs)
        self._wiring: Wiring | None = None
        self._input_is_guess = False  # taken from the first data, by a Sequential that was given none
        if is_functional:
            self._layers = self._wire(inputs, outputs).layers
            self.autocast = False  # each Input says what it takes
            self._mark_built()

    def _wire(self, inputs: Any, outputs: Any) -> Wiring:
        self._wiring = Wiring(str(self), inputs, outputs)
        # Plain attributes, as a subclass that has no Input is free to use these names for its own ends.
        self.inputs, self.outputs = nest.flatten(inputs), nest.flatten(outputs)
        self.input_shape = unwrapped([x.shape for x in self.inputs])
        self.output_shape = unwrapped([y.shape for y in self.outputs])
        return self._wiring

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if self._wiring is None:
            return super().call(inputs)
        with inside_call(training):
            return self._wiring.run(inputs)

    def build(self, input_shape: Any) -> None:
        """Builds the layers inside by tracing `call`, unless a subclass has a `build` of its own."""
        if type(self).build is Model.build:
            infer_outputs(self._run, (symbolic_like(input_shape, self.compute_dtype),), {})

    def _build_for(self, args: Args, kwargs: Kwargs) -> None:
        if type(self).build is not Model.build:  # or else the call itself builds the layers, from the true dtypes
            super()._build_for(args, kwargs)

    @property
    def layers(self) -> list[Layer]:
        return held_by(self, Layer)

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        layers = self.layers
        if name is None and index is not None and -len(layers) <= index < len(layers):
            return layers[index]
        if index is None and (found := [layer for layer in layers if layer.name == name]):
            return found[0]
        raise InvalidArgumentError(
            f"{self}.get_layer needs either a name or an index below {len(layers)}, but got name={name!r} and "
            f"index={index}. Its layers are: {', '.join(layer.name for layer in layers)}."
        )

    @property
    def input(self) -> Any:
        return self._wiring.inputs if self._wiring else super().input

    @property
    def output(self) -> Any:
        return self._wiring.outputs if self._wiring else super().output

    def summary(
        self, line_length: int | None = None, *, print_fn: Callable[[str], object] | None = None, **kwargs: Any
    ) -> None:
        """Print each layer's output shape and number of parameters."""
        refuse_leftovers("summary", kwargs, _SUMMARY_UNSUPPORTED)
        print_summary(self, self.layers, line_length, print_fn)
