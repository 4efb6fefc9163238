"""fit, evaluate and predict: loops that submit steps and wait for the device only when a figure is needed."""

import collections
import copy
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...runtime import nest
from ...runtime.devices import async_wait
from ...runtime.dtypes import DTYPES
from ...runtime.errors import InvalidArgumentError
from ...runtime.graph.function import Function
from ...runtime.tensor import Value
from ..arguments import fraction, positive_int, refuse_unsupported
from ..callbacks.callback import CallbackList, History, as_numbers
from ..callbacks.progress import Progress, verbosity
from ..data.arrays import ArrayBatches
from .steps import Steps

_UNREAD_PREDICTIONS = 2  # batches left on the device, so that it works while the host copies


class Loops(Steps):
    stop_training = False  # a callback sets it to end `fit`

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
    ) -> History:
        """`validation_split` holds out the last rows, before shuffling."""
        refuse_unsupported("fit", class_weight=class_weight)
        verbose, validation_freq = verbosity(verbose), positive_int("fit", "validation_freq", validation_freq)
        step = self.step_function("train")
        data = self._batches("fit", (x, y, sample_weight), batch_size)
        held_out = self._validation(data, validation_data, validation_split, validation_batch_size or batch_size)
        steps = _count_steps("fit", "steps_per_epoch", data, steps_per_epoch)
        if held_out is not None:
            validation_steps = _count_steps("fit", "validation_steps", held_out, validation_steps)
            if isinstance(step, Function) and isinstance(test_step := self.step_function("test"), Function):
                step.trace_for(next(data.batches()))  # builds the model from the training data
                test_step.trace_for(next(held_out.batches()))  # so that a wrong shape fails now, not after an epoch

        self.history = History()
        hooks = CallbackList(
            [*CallbackList(callbacks, self), self.history], self, verbose=verbose, epochs=epochs, steps=steps
        )
        self.stop_training, logs = False, {}
        hooks.call("on_train_begin")
        for epoch in range(initial_epoch, epochs):
            hooks.call("on_epoch_begin", epoch)
            if verbose:
                print(f"Epoch {epoch + 1}/{epochs}")
            with Progress(steps, verbose) as progress:
                logs = self._run_epoch("train", itertools.islice(data.batches(shuffle), steps), hooks, progress)
                if held_out is not None and (epoch + 1) % validation_freq == 0:
                    found = self._test(held_out, validation_steps, hooks, verbose=0)
                    logs |= {f"val_{name}": value for name, value in found.items()}
                progress.finish(logs)
            hooks.call("on_epoch_end", epoch, logs=logs)
            if self.stop_training:
                break
        hooks.call("on_train_end", logs=logs)
        return self.history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """The loss; or, with metrics, a list that starts with it."""
        data = self._batches("evaluate", (x, y, sample_weight), batch_size)
        steps, verbose = _count_steps("evaluate", "steps", data, steps), verbosity(verbose)
        hooks = CallbackList(callbacks, self, verbose=verbose, epochs=1, steps=steps)
        return self._report(self._test(data, steps, hooks, verbose), return_dict)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        """NumPy arrays, nested as the model's outputs are. bfloat16, which NumPy lacks, comes back as float32."""
        data, step = self._batches("predict", (x,), batch_size), self.step_function("predict")
        if not len(data):
            return _on_host(step(data.take(slice(0))))
        steps, verbose = _count_steps("predict", "steps", data, steps), verbosity(verbose)
        hooks = CallbackList(callbacks, self, verbose=verbose, epochs=1, steps=steps)
        done: list[Any] = []
        unread: collections.deque[Any] = collections.deque()
        hooks.call("on_predict_begin")
        with Progress(steps, verbose) as progress:
            for number, batch in enumerate(itertools.islice(data.batches(), steps)):
                hooks.call("on_predict_batch_begin", number)
                unread.append(step(batch))
                hooks.call("on_predict_batch_end", number, logs={"outputs": unread[-1]})
                if len(unread) > _UNREAD_PREDICTIONS:
                    done.append(_on_host(unread.popleft()))
                progress.advance({})
            done += map(_on_host, unread)
            progress.finish({})
        hooks.call("on_predict_end")
        return nest.map_structure(lambda *parts: np.concatenate([np.atleast_1d(part) for part in parts]), *done)

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: None = None, return_dict: bool = False
    ) -> Any:
        """One step. The figures are this batch's alone."""
        refuse_unsupported("train_on_batch", class_weight=class_weight)
        return self._report(self._one_batch("train", (x, y, sample_weight)), return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        return self._report(self._one_batch("test", (x, y, sample_weight)), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        return _on_host(self.step_function("predict")(self._batches("predict_on_batch", (x,), None).take(slice(None))))

    def _batches(self, who: str, parts: tuple[Any, ...], batch_size: int | None) -> ArrayBatches:
        is_double = any(layer.compute_dtype == "float64" for layer in self._all_layers())
        return ArrayBatches(who, parts, batch_size, DTYPES["float64" if is_double else "float32"])

    def _validation(self, data: ArrayBatches, given: Any, split: float, batch_size: int | None) -> ArrayBatches | None:
        if given is not None:
            if not isinstance(given, tuple | list) or len(given) not in (1, 2, 3):
                raise InvalidArgumentError(f"fit: `validation_data` must be (x, y), but got {type(given).__name__}.")
            return self._batches("fit: `validation_data`", tuple(given), batch_size)
        if not fraction("fit", "validation_split", split):
            return None
        held_out, cut = copy.copy(data), math.floor(len(data.rows) * (1 - split))
        data.rows, held_out.rows = data.rows[:cut], data.rows[cut:]
        held_out.batch_size = positive_int("fit", "validation_batch_size", batch_size or data.batch_size)
        return held_out

    def _one_batch(self, mode: str, parts: tuple[Any, ...]) -> dict[str, Any]:
        data = self._batches(f"{mode}_on_batch", parts, None)
        _count_steps(f"{mode}_on_batch", "steps", data, None)
        return self._run_epoch(mode, [data.take(slice(None))], CallbackList(None, self), Progress(1, 0))

    def _test(self, data: ArrayBatches, steps: int | None, hooks: CallbackList, verbose: int) -> dict[str, Any]:
        hooks.call("on_test_begin")
        with Progress(steps or len(data), verbose) as progress:
            logs = self._run_epoch("test", itertools.islice(data.batches(), steps), hooks, progress)
            progress.finish(logs)
        hooks.call("on_test_end", logs=logs)
        return logs

    def _run_epoch(self, mode: str, batches: Iterable[Any], hooks: CallbackList, progress: Progress) -> dict[str, Any]:
        step: Callable[[Any], Any] = self.step_function(mode)
        self.reset_metrics()
        pending = {}
        for number, batch in enumerate(batches):
            hooks.call(f"on_{mode}_batch_begin", number)
            pending = step(batch)
            hooks.end_batch(mode, number, pending)
            progress.advance(pending)
            if mode == "train" and self.stop_training and any(hooks):
                break
        async_wait()
        return as_numbers(pending)

    def _report(self, logs: dict[str, Any], as_dict: bool) -> Any:
        values = list(logs.values())
        return logs if as_dict else values[0] if len(values) == 1 else values


def _count_steps(who: str, name: str, data: ArrayBatches, steps: int | None) -> int:
    if not len(data):
        raise InvalidArgumentError(f"{who}: expected at least one sample, but the data for `{name}` has none.")
    if steps is not None and positive_int(who, name, steps) > len(data):
        raise InvalidArgumentError(f"{who}: `{name}` is {steps}, but the data makes only {len(data)} batches.")
    return steps or len(data)


def _on_host(outputs: Any) -> Any:
    def fetch(output: Any) -> Any:
        is_bfloat16 = isinstance(output, Value) and output.dtype == "bfloat16"
        return np.asarray(output, np.float32 if is_bfloat16 else None)

    return nest.map_structure(fetch, outputs)
