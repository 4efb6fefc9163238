"""The base class of layers and models."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...kernels.dtypes import Array
from ...runtime import nest, primitives, variable
from ...runtime.context import init_scope, scope, user_line
from ...runtime.convert import convert, dtype_of, to_array
from ...runtime.dtypes import DType
from ...runtime.errors import ShapeError
from ...runtime.tensor import Value
from ..arguments import refuse_unsupported, unique_name
from ..data.arrays import as_arrays
from ..mixed_precision import as_policy
from ..symbolic import Call, KerasTensor, PartialShape, infer_outputs, symbolic_leaves
from ..tracking import held_by
from ..variable import Variable

ANY_RANK = range(65)


class _Calling(threading.local):
    training: bool | None = None  # what the enclosing layer was called with


_calling = _Calling()


def _marking_built(build: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(build)
    def build_and_mark(self: "Layer", *args: Any, **kwargs: Any) -> None:
        with init_scope():
            build(self, *args, **kwargs)
        self.built, self._built_at = True, user_line()

    return build_and_mark


class Layer:
    """Makes its weights in `build`, from the shape of its first input, and computes in `call`.

    Layers and variables that it keeps as attributes, also inside lists and dicts, are part of it.
    """

    def __init__(
        self,
        *,
        activity_regularizer: None = None,
        trainable: bool = True,
        dtype: Any = None,
        autocast: bool = True,
        name: str | None = None,
        input_shape: PartialShape | None = None,
    ) -> None:
        refuse_unsupported(type(self).__name__, activity_regularizer=activity_regularizer)
        self.name = name or unique_name(type(self).__name__)
        self.dtype_policy = as_policy(dtype)
        self.autocast = autocast
        self.built = False
        self.declared_input_shape = input_shape  # stands for an Input, on a Sequential's first layer
        self._trainable = trainable
        self._added_weights: list[variable.Variable] = []
        self._frozen_for_good: set[variable.Variable] = set()
        self._calls: list[Call] = []
        self._built_at = ""
        self._first_outputs: Any = None  # their shapes, for summaries

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "build" in vars(cls):
            cls.build = _marking_built(cls.build)  # type: ignore[method-assign]

    @_marking_built
    def build(self, input_shape: Any) -> None:
        """Make the weights. A side that is not known yet is None."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{self} must define call(self, inputs).")

    def compute_output_shape(self, input_shape: Any) -> Any:
        """Unless a subclass says, the answer comes from tracing `call`."""
        inputs = symbolic_like(input_shape, self.compute_dtype)
        return _shapes(infer_outputs(self._run, (inputs,), {}))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "_calls" not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__() before anything else.")
        if not args and kwargs and (first := next(iter(self._call_parameters), None)) in kwargs:
            args = (kwargs.pop(first),)
        if symbolic_leaves([*args, *kwargs.values()]):
            self._calls.append(Call(self, (args, kwargs), self._infer(args, kwargs)))
            return self._calls[-1].outputs
        return self._run(*args, **kwargs)

    def _infer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._build_for(args)
        states_shape = type(self).compute_output_shape is not Layer.compute_output_shape
        if states_shape and all(layer.built for layer in self._all_layers()):
            outputs = symbolic_like(self.compute_output_shape(_shapes(args[0])), self.compute_dtype)
        else:
            outputs = infer_outputs(self._run, args, kwargs)
        if not self._calls:
            self._first_outputs = outputs
        return outputs

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        # Host data in the first argument becomes tensors; elsewhere only arrays do, as the rest may be settings.
        args = (*map(as_arrays, args[:1]), *args[1:])
        args, kwargs = nest.map_structure(self._as_input, (args, kwargs))
        self._build_for(args)

        names, outer = list(self._call_parameters), _calling.training
        is_positional = "training" in names[: len(args)]
        training = args[names.index("training")] if is_positional else kwargs.pop("training", None)
        _calling.training = outer if training is None else training
        if "training" in names and not is_positional:
            default = self._call_parameters["training"].default
            if _calling.training is not None or default is inspect.Parameter.empty:
                kwargs["training"] = _calling.training
        try:
            with scope(autocast=self.compute_dtype if self.compute_dtype.is_floating else None):
                outputs = self.call(*args, **kwargs)
        except Exception as error:
            if not hasattr(error, "__notes__"):  # the innermost layer is the one to name
                error.add_note(f"  in {self}, on inputs of shape {_shapes(args[0]) if args else ()}")
            raise
        finally:
            _calling.training = outer
        if self._first_outputs is None:
            self._first_outputs = nest.map_structure(_any_batch, outputs)
        return outputs

    @functools.cached_property
    def _call_parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.call).parameters)

    def _as_input(self, leaf: Any) -> Any:
        if not isinstance(leaf, Value | np.ndarray):
            return leaf
        if self.autocast and self.compute_dtype.is_floating and dtype_of(leaf, str(self)).is_floating:
            return primitives.cast(leaf, self.compute_dtype)
        return convert(leaf, op=str(self))

    def _build_for(self, args: tuple[Any, ...]) -> None:
        shapes = [_shapes(argument) for argument in args] or [None]
        self.check_input(shapes[0])
        if not self.built:
            wanted = len(inspect.signature(self.build).parameters)
            self.build(*shapes[:wanted])

    def check_input(self, input_shape: Any) -> None:
        """Raise if the layer cannot take this shape. It runs before `build`, and before every call."""

    def require_shape(self, shape: Any, ranks: range, axis: int | None = None, length: int | None = None) -> None:
        """One input with this many axes. Its `axis` must be known, and equal to `length` once the layer is built."""
        if not is_shape(shape) or len(shape) not in ranks:
            wanted = ranks.start if len(ranks) == 1 else f"at least {ranks.start}"
            raise ShapeError(
                f"{self} expects one input with {wanted} axes, the batch included, but received shape {shape}.\n"
                f"  called at {user_line()}"
            )
        if axis is not None and shape[axis] is None:
            raise ShapeError(f"{self} needs the length of axis {axis} to size its weights, but received shape {shape}.")
        if axis is not None and length not in (None, shape[axis]):
            raise ShapeError(
                f"{self} was built for inputs with {length} on axis {axis}, but received shape {shape}.\n"
                f"  called at {user_line()}\n  built at {self._built_at}\n"
                "A layer's weights are sized on its first call. Pass that size, or use a separate layer."
            )

    def add_weight(
        self,
        shape: Any = None,
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        autocast: bool = True,
        regularizer: None = None,
        constraint: None = None,
        *,
        name: str | None = None,
    ) -> Variable:
        refuse_unsupported(f"{self}.add_weight", regularizer=regularizer, constraint=constraint)
        dtype = self.variable_dtype if dtype is None else as_policy(dtype).variable_dtype
        if initializer is None:
            initializer = "glorot_uniform" if dtype.is_floating else "zeros"
        shape = () if shape is None else shape
        weight = Variable(initializer, shape, dtype, trainable and self.trainable, autocast, name=name)
        self._added_weights.append(weight)
        if not trainable:
            self._frozen_for_good.add(weight)
        return weight

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        """Takes effect at the next `fit`, with no need to compile again."""
        for layer in self._all_layers():
            own = held_by(layer, variable.Variable)
            if layer._trainable:
                layer._frozen_for_good = {weight for weight in own if not weight.trainable}
            for weight in own:
                weight.trainable = bool(value) and weight not in layer._frozen_for_good
            layer._trainable = bool(value)

    def _all_layers(self) -> list["Layer"]:
        """Itself and everything inside it, each once, parents first."""
        found: dict[Layer, None] = {}
        waiting = [self]
        while waiting:
            if (layer := waiting.pop()) not in found:
                found[layer] = None
                waiting += reversed(held_by(layer, Layer))
        return list(found)

    @property
    def weights(self) -> list[variable.Variable]:
        return list(dict.fromkeys(w for layer in self._all_layers() for w in held_by(layer, variable.Variable)))

    @property
    def trainable_weights(self) -> list[variable.Variable]:
        return [weight for weight in self.weights if weight.trainable] if self.trainable else []

    @property
    def non_trainable_weights(self) -> list[variable.Variable]:
        return [weight for weight in self.weights if not (weight.trainable and self.trainable)]

    @property
    def trainable_variables(self) -> list[variable.Variable]:
        return self.trainable_weights

    def get_weights(self) -> list[Array]:
        return [np.asarray(weight) for weight in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """All of them or, if one does not fit, none."""
        own = self.weights
        if len(weights) != len(own):
            hint = "" if self.built else " Call or build it first."
            raise ShapeError(f"{self} has {len(own)} weights, but set_weights got {len(weights)}.{hint}")
        with variable.whole_step():
            for weight, value in zip(own, weights):
                weight.assign(to_array(value, weight.dtype, f"{self}.set_weights"))

    def count_params(self) -> int:
        if not self.built:
            raise ValueError(f"{self} has no weights to count until it is built. Call it on data, or give it an Input.")
        return sum(weight.shape.num_elements() for weight in self.weights)

    @property
    def compute_dtype(self) -> DType:
        return self.dtype_policy.compute_dtype

    @property
    def variable_dtype(self) -> DType:
        return self.dtype_policy.variable_dtype

    dtype = variable_dtype

    @property
    def input(self) -> Any:
        """The symbolic input of its first call."""
        return self._first_call().arguments[0][0]

    @property
    def output(self) -> Any:
        return self._first_call().outputs

    def _first_call(self) -> Call:
        if not self._calls:
            raise AttributeError(f"{self} has no input or output, because it was never called on a `keras.Input`.")
        return self._calls[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__} '{vars(self).get('name')}'"


def is_shape(value: Any) -> bool:
    return isinstance(value, tuple | list) and all(side is None or isinstance(side, int | np.integer) for side in value)


def symbolic_like(shapes: Any, dtype: DType) -> Any:
    """A KerasTensor for a shape, or for each in a list, tuple or dict of them."""
    if is_shape(shapes):
        return KerasTensor(shapes, dtype)
    if isinstance(shapes, dict):
        return {key: symbolic_like(shape, dtype) for key, shape in shapes.items()}
    return type(shapes)(symbolic_like(shape, dtype) for shape in shapes)


def _shapes(structure: Any) -> Any:
    return nest.map_structure(lambda x: tuple(x.shape) if isinstance(x, Value | KerasTensor) else None, structure)


def _any_batch(output: Any) -> KerasTensor | None:
    return KerasTensor((None, *output.shape[1:])[: output.ndim], output.dtype) if isinstance(output, Value) else None
