"""Reverse-mode differentiation."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from . import nest, primitives
from .context import scope, state
from .convert import convert
from .devices.device import Device
from .errors import ShapeError
from .primitives.primitive import Primitive
from .tensor import Tensor, Value
from .variable import Variable


class _Record(NamedTuple):
    primitive: Primitive | None  # None for the read of a variable
    inputs: tuple[Any, ...]
    outputs: tuple[Tensor, ...]
    attributes: Mapping[str, Any]
    device: Device | None


class GradientTape:
    """Records ops on what it watches. Gradients are ops too, so an outer tape can differentiate them again."""

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._watches_variables = persistent, watch_accessed_variables
        self.reset()

    def reset(self) -> None:
        self._records: list[_Record] = []
        self._tracked: dict[Value, None] = {}  # an ordered set
        self._is_spent = False

    def __enter__(self) -> Self:
        if self in state.tapes:
            raise ValueError("This GradientTape is already recording. Use a second tape to nest them.")
        state.tapes += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        state.tapes = self._others()

    def _others(self) -> "tuple[GradientTape, ...]":
        return tuple(tape for tape in state.tapes if tape is not self)

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        with scope(tapes=self._others()):
            yield

    def watch(self, tensor: Any) -> None:
        self._tracked.update(dict.fromkeys(_values("watch", tensor)))

    def watched_variables(self) -> tuple[Variable, ...]:
        return tuple(value for value in self._tracked if isinstance(value, Variable))

    def record_read(self, variable: Variable, tensor: Tensor) -> None:
        if self._watches_variables and variable.trainable:
            self._tracked[variable] = None
        self.record(None, (variable,), (tensor,), {})

    def record(
        self,
        primitive: Primitive | None,
        inputs: tuple[Value, ...],
        outputs: tuple[Tensor, ...],
        attributes: Mapping[str, Any],
    ) -> None:
        if any(x in self._tracked and x.dtype.is_floating for x in inputs) and outputs[0].dtype.is_floating:
            self._tracked.update(dict.fromkeys(outputs))
            self._records.append(_Record(primitive, inputs, outputs, attributes, state.device))

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: str = "none"
    ) -> Any:
        """The gradient of the sum of `target`, nested as `sources` is. An unconnected source gets None."""
        if self._is_spent:
            raise RuntimeError("A GradientTape gives one gradient. Make it with persistent=True to ask for more.")
        if unconnected_gradients not in ("none", "zero"):
            raise ValueError(f"gradient: `unconnected_gradients` is 'none' or 'zero', not {unconnected_gradients!r}.")
        targets, wanted = _values("gradient: `target`", target), _values("gradient: `sources`", sources)
        with contextlib.nullcontext() if self._persistent else self.stop_recording():
            found = self._backpropagate(_seeds(targets, output_gradients), wanted)
            gradients = [found.get(source) for source in wanted]
            if unconnected_gradients == "zero":
                gradients = [primitives.zeros_like(x) if g is None else g for x, g in zip(wanted, gradients)]
        if not self._persistent:
            self.reset()
            self._is_spent = True
        return nest.pack_sequence_as(sources, gradients)

    def _backpropagate(self, seeds: list[tuple[Value, Tensor]], sources: list[Value]) -> dict[Value, Tensor]:
        kept = {source for source in sources if source in self._tracked}
        reached, path = set(kept), []
        for record in self._records:
            if not reached.isdisjoint(record.inputs):
                reached.update(record.outputs)
                path.append(record)

        found: dict[Value, Tensor] = {}

        def add(value: Value, gradient: Tensor | None) -> None:
            if gradient is not None:
                found[value] = found[value] + gradient if value in found else gradient

        for value, seed in seeds:
            add(value, seed if value in reached else None)
        for primitive, inputs, outputs, attributes, device in reversed(path):
            arriving = [found.get(y) if y in kept else found.pop(y, None) for y in outputs]
            if all(dy is None for dy in arriving):
                continue
            with scope(device=device):
                for index, x in enumerate(inputs):
                    if primitive is None:
                        add(x, arriving[0])
                    elif x in reached and x.dtype.is_floating:
                        add(x, primitive.input_gradient(index, arriving, outputs, inputs, attributes))
        return found


def _values(who: str, structure: Any) -> list[Value]:
    values = nest.flatten(structure)
    for value in values:
        if not isinstance(value, Value):
            raise TypeError(
                f"GradientTape.{who} takes tensors and variables, but got {type(value).__name__}. "
                "Make it with `convert_to_tensor`, and compute with kernelflow's ops."
            )
    return values


def _seeds(targets: list[Value], output_gradients: Any) -> list[tuple[Value, Tensor]]:
    given = [None] * len(targets) if output_gradients is None else nest.flatten(output_gradients)
    if len(given) != len(targets):
        raise ValueError(f"gradient: expected {len(targets)} `output_gradients`, one a target, but got {len(given)}.")
    seeds = []
    for target, weights in zip(targets, given):
        if target.dtype.is_floating:
            seed = primitives.ones_like(target) if weights is None else convert(weights, target.dtype, "gradient")
            if seed.shape != target.shape:
                raise ShapeError(f"gradient: `output_gradients` must have shape {target.shape}, but has {seed.shape}.")
            seeds.append((target, seed))
    return seeds
