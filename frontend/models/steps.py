"""What a model does with one batch. Each of these steps is traced into one graph."""

import inspect
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from ...runtime import nest
from ...runtime import primitives as p
from ...runtime.convert import convert
from ...runtime.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from ...runtime.graph.function import Function
from ...runtime.tape import GradientTape
from ...runtime.tensor import Tensor
from ...runtime.variable import whole_step
from .. import losses, optimizers
from ..arguments import refuse_unsupported
from ..layers import Layer
from ..losses.loss import FunctionLoss
from ..metrics import Mean, MeanMetricWrapper, Metric
from ..metrics import get as get_metric
from ..metrics.accuracy import fitting_accuracy
from ..tracking import held_by


def unpack(data: Any) -> tuple[Any, Any, Any]:
    x, y, sample_weight, *_ = *(data if isinstance(data, tuple) else (data,)), None, None
    return x, y, sample_weight


class Steps(Layer):
    """Override `train_step`, `test_step`, `predict_step` or `compute_loss` to change what the loops run."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.compiled = self.run_eagerly = False
        self.optimizer: Any = None
        self.loss: Any = None
        self._compiled_loss: losses.Loss | None = None
        self._loss_tracker: Mean | None = None
        self._compiled_metrics: list[Metric] = []
        self._functions: dict[Hashable, Function] = {}

    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        loss_weights: None = None,
        metrics: Any = None,
        weighted_metrics: None = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
    ) -> None:
        """A step is always compiled whole unless it is run eagerly, so `jit_compile` has nothing to change."""
        batched = None if steps_per_execution == 1 else steps_per_execution
        refuse_unsupported(
            "compile", loss_weights=loss_weights, weighted_metrics=weighted_metrics, steps_per_execution=batched
        )
        if isinstance(loss, list | tuple | dict) or isinstance(metrics, dict):
            raise UnimplementedError("compile: losses and metrics by output are not supported. Define compute_loss.")
        compiled_loss = None if loss is None else _as_loss(loss)
        compiled_metrics = [_as_metric(metric, compiled_loss) for metric in nest.flatten(metrics or [])]
        self.optimizer = None if optimizer is None else optimizers.get(optimizer)
        self.loss, self._compiled_loss = loss, compiled_loss
        self._loss_tracker, self._compiled_metrics = Mean("loss"), compiled_metrics
        self.compiled, self.run_eagerly, self._functions = True, run_eagerly, {}

    @property
    def metrics(self) -> list[Metric]:
        """The loss, those given to `compile`, and any that the model or its layers hold."""
        return list(dict.fromkeys(m for layer in self._own_layers() for m in held_by(layer, Metric)))

    def _own_layers(self) -> list[Layer]:
        """An inner model's metrics belong to its own `fit`."""
        return [layer for layer in self._all_layers() if layer is self or not isinstance(layer, Steps)]

    @property
    def metrics_names(self) -> list[str]:
        return [metric.name for metric in self.metrics]

    def reset_metrics(self) -> None:
        for metric in self.metrics:
            metric.reset_state()

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        if self._compiled_loss is None:
            raise FailedPreconditionError(f"{self} has no loss. Give one to `compile`, or define compute_loss.")
        return self._compiled_loss(*self._targets_and_predictions(y, y_pred), sample_weight)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Any]:
        """As in Keras, sample weights apply to the loss but not to `metrics`."""
        for metric in self._compiled_metrics:
            metric.update_state(*self._targets_and_predictions(y, y_pred))
        return self.get_metrics_result()

    def get_metrics_result(self) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for metric in self.metrics:
            result = metric.result()
            results |= result if isinstance(result, dict) else {metric.name: result}
        return results

    def _targets_and_predictions(self, y: Any, y_pred: Any) -> tuple[Any, Any]:
        if y is None:
            raise InvalidArgumentError(f"{self}: the loss and metrics need targets, but `y` is missing.")
        targets, predictions = nest.flatten(y), nest.flatten(y_pred)
        if len(targets) != 1 or len(predictions) != 1:
            raise UnimplementedError(
                f"{self}: a compiled loss takes one output and one array of targets, but there are "
                f"{len(predictions)} and {len(targets)}. Define compute_loss."
            )
        return targets[0], predictions[0]

    def train_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = unpack(data)
        with GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self._tracked_loss(x, y, y_pred, sample_weight, training=True)
        if self.optimizer is None:
            raise FailedPreconditionError(f'{self} has no optimizer. Give one to `compile`, such as "adam".')
        if weights := self.trainable_weights:
            self.optimizer.apply(tape.gradient(loss, weights), weights)
        else:
            warnings.warn(f"{self} has no trainable weights, so training changes nothing.", stacklevel=1)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = unpack(data)
        y_pred = self(x, training=False)
        self._tracked_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def predict_step(self, data: Any) -> Any:
        return self(unpack(data)[0], training=False)

    def _tracked_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Tensor:
        mode = {"training": training} if "training" in inspect.signature(self.compute_loss).parameters else {}
        loss = convert(self.compute_loss(x, y, y_pred, sample_weight, **mode))
        if self._loss_tracker:  # weighted by its size, so that a short last batch counts for less
            self._loss_tracker.update_state(p.reduce("mean", loss), p.fill((), len(nest.flatten(x)[0]), "float32"))
        return loss

    def step_function(self, mode: str) -> Callable[[Any], Any]:
        """The "train", "test" or "predict" step, for the layers and weights that are trainable now."""
        if mode != "predict" and not self.compiled:
            raise FailedPreconditionError(f"{self} is not compiled. Call model.compile(optimizer, loss) first.")
        if self.run_eagerly:
            return lambda data: self._eager_step(mode, data)
        frozen = tuple(id(weight) for weight in self.weights if not weight.trainable)
        key = mode, frozen, tuple((id(layer), layer.trainable) for layer in self._all_layers())
        if key not in self._functions:
            self._functions[key] = Function(getattr(self, f"{mode}_step"))
        return self._functions[key]

    def _eager_step(self, mode: str, data: Any) -> Any:
        with whole_step():
            return getattr(self, f"{mode}_step")(nest.map_structure(lambda x: x if x is None else convert(x), data))


def _as_loss(identifier: Any) -> losses.Loss:
    loss = losses.get(identifier)
    return loss if isinstance(loss, losses.Loss) else FunctionLoss(loss, "sum_over_batch_size", None)


def _as_metric(identifier: Any, loss: losses.Loss | None) -> Metric:
    if not (isinstance(identifier, str) and identifier.lower() in ("accuracy", "acc")):
        return get_metric(identifier)
    is_binary = isinstance(loss, FunctionLoss) and loss.function is losses.binary_crossentropy
    from_logits = getattr(loss, "from_logits", False)
    return MeanMetricWrapper(fitting_accuracy, identifier, from_logits=from_logits, is_binary=is_binary)
