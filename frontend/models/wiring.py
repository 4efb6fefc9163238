"""The recorded calls that lead from a model's inputs to its outputs."""

import collections
from typing import Any

from ...runtime import nest
from ...runtime import primitives as p
from ...runtime.context import user_line
from ...runtime.errors import InvalidArgumentError, ShapeError
from ...runtime.tensor import Tensor
from ..layers import InputLayer, Layer
from ..symbolic import Call, KerasTensor, symbolic_leaves


class Wiring:
    def __init__(self, who: str, inputs: Any, outputs: Any) -> None:
        for name, ends in ("inputs", inputs), ("outputs", outputs):
            if not nest.flatten(ends) or len(symbolic_leaves(ends)) != len(nest.flatten(ends)):
                raise InvalidArgumentError(f"{who}: `{name}` must come from `keras.Input` and layers, but is {ends!r}.")
        self._who, self.inputs, self.outputs = who, inputs, outputs
        self._starts = symbolic_leaves(inputs)
        self._calls = self._calls_behind(symbolic_leaves(outputs))
        entries = [x.call.operation for x in self._starts if x.call and isinstance(x.call.operation, InputLayer)]
        inner = [call.operation for call in self._calls if isinstance(call.operation, Layer)]
        self.layers: list[Layer] = list(dict.fromkeys([*entries, *inner]))
        require_unique_names(who, self.layers)

    def _calls_behind(self, waiting: list[KerasTensor]) -> list[Call]:
        starts, found = set(self._starts), set()
        while waiting:
            if (tensor := waiting.pop()) in starts or tensor.call in found:
                continue
            if tensor.call is None or isinstance(tensor.call.operation, InputLayer):
                raise InvalidArgumentError(
                    f"{self._who}: the outputs depend on '{tensor.name}', so add it to `inputs`."
                )
            found.add(tensor.call)
            waiting += symbolic_leaves(tensor.call.arguments)
        return sorted(found, key=lambda call: call.order)

    def run(self, inputs: Any) -> Any:
        values = dict(zip(self._starts, self.conform(inputs)))

        def filled(structure: Any) -> Any:
            return nest.map_structure(lambda leaf: values[leaf] if isinstance(leaf, KerasTensor) else leaf, structure)

        for call in self._calls:
            args, kwargs = filled(call.arguments)
            for symbol, value in zip(nest.flatten(call.outputs), nest.flatten(call.operation(*args, **kwargs))):
                if isinstance(symbol, KerasTensor):
                    values.setdefault(symbol, value)
        return filled(self.outputs)

    def conform(self, inputs: Any) -> list[Tensor]:
        """The given tensors in the order, rank and dtype of the Inputs."""
        if isinstance(inputs, dict):
            names = sorted(self.inputs) if isinstance(self.inputs, dict) else [x.name for x in self._starts]
            if set(inputs) != set(names):
                raise InvalidArgumentError(f"{self._who} expects inputs named {names}, but got {list(inputs)}.")
            inputs = [inputs[name] for name in names]
        given = nest.flatten(inputs)
        if len(given) != len(self._starts) or not all(isinstance(x, Tensor) for x in given):
            kinds = ", ".join(sorted({"array" if isinstance(x, Tensor) else type(x).__name__ for x in given}))
            raise InvalidArgumentError(
                f"{self._who} expects {len(self._starts)} input array(s), but got {len(given)} of type {kinds}. "
                "Stack samples into one array for each input."
            )
        return [self._conform_one(x, start) for x, start in zip(given, self._starts)]

    def _conform_one(self, given: Tensor, start: KerasTensor) -> Tensor:
        x = given
        if x.ndim == start.ndim - 1 and start.shape[-1] == 1:
            x = x[..., None]
        elif x.ndim == start.ndim + 1 and x.shape[-1] == 1:
            x = x[..., 0]
        if x.ndim != start.ndim or any(side not in (None, n) for side, n in zip(start.shape[1:], x.shape[1:])):
            hint = "Add a batch axis, as in x[None]" if given.shape == start.shape[1:] else "Reshape the data to match"
            raise ShapeError(
                f"{self._who} expects input '{start.name}' to have shape {start.shape}, but received {given.shape}.\n"
                f"  called at {user_line()}\n{hint}, or change the Input."
            )
        return p.cast(x, start.dtype)


def require_unique_names(who: str, layers: list[Layer]) -> None:
    for name, count in collections.Counter(layer.name for layer in set(layers)).items():
        if count > 1:
            raise InvalidArgumentError(f"{who} has {count} layers named '{name}'. Give each a name of its own.")
