"""What `compile` makes of its loss and metrics."""

import inspect
import itertools
import math
from typing import Any

from ...kernels.dtypes import Array
from ...runtime import nest
from ...runtime.errors import InvalidArgumentError, UnimplementedError
from .. import losses, metrics
from ..arguments import look_up
from ..losses.loss import FunctionLoss
from ..metrics import Mean, MeanMetricWrapper, Metric
from ..metrics.accuracy import fitting_accuracy

# The open interval that each loss's targets must lie in. That of probabilities leaves room for a GAN's noisy labels.
_ANY_NUMBER = "finite numbers", -math.inf, math.inf
_VALID_TARGETS: dict[Any, tuple[str, float, float]] = {
    losses.mean_squared_error: _ANY_NUMBER,
    losses.mean_absolute_error: _ANY_NUMBER,
    losses.categorical_crossentropy: _ANY_NUMBER,
    losses.binary_crossentropy: ("numbers from 0 to 1", -1, 2),
}


class Objective:
    """Kept apart from the model's attributes, so that an enclosing model does not count these metrics as its own."""

    def __init__(self, loss: Any, metric_identifiers: Any) -> None:
        loss = loss[0] if isinstance(loss, list | tuple) and len(loss) == 1 else loss
        if isinstance(loss, list | tuple | dict) or isinstance(metric_identifiers, dict):
            raise UnimplementedError("compile: losses and metrics by output are not supported. Define compute_loss.")
        found = losses.get(loss)
        self.loss = found if isinstance(found, losses.Loss | None) else FunctionLoss(found, "sum_over_batch_size", None)
        self.mean_loss = Mean("loss")
        self.metrics = [self._as_metric(given) for given in nest.flatten(metric_identifiers) if given is not None]
        _number_repeated_names([self.mean_loss, *self.metrics])

    def _as_metric(self, identifier: Any) -> Metric:
        if not isinstance(identifier, str):
            found = metrics.get(identifier)
            return found if isinstance(found, Metric) else MeanMetricWrapper(found)
        metric = look_up("metric", identifier, {"accuracy": self._accuracy, "acc": self._accuracy} | metrics.BY_NAME)()
        metric.name = identifier
        return metric

    def _accuracy(self) -> Metric:
        is_binary = getattr(self.loss, "fn", None) is losses.binary_crossentropy
        from_logits = getattr(self.loss, "from_logits", False)
        return MeanMetricWrapper(fitting_accuracy, from_logits=from_logits, is_binary=is_binary)

    def check_targets(self, who: str, targets: Array) -> None:
        """One NaN would ruin every weight. Integer labels are checked in the step, where the classes are known."""
        formula = getattr(self.loss, "fn", None)
        if not (inspect.isfunction(formula) and formula in _VALID_TARGETS and targets.size):
            return
        expected, low, high = _VALID_TARGETS[formula]
        for extreme in float(targets.min()), float(targets.max()):
            if not low < extreme < high:
                raise InvalidArgumentError(
                    f"{who}: {formula.__name__} needs targets that are {expected}, but `y` holds the invalid value "
                    f"{extreme:g}. Correct or drop those samples."
                )


def _number_repeated_names(listed: list[Metric]) -> None:
    """Or one's figure would overwrite the other's in the logs."""
    taken: set[str] = set()
    for metric in dict.fromkeys(listed):
        candidates = itertools.chain([metric.name], (f"{metric.name}_{number}" for number in itertools.count(1)))
        metric.name = next(name for name in candidates if name not in taken)
        taken.add(metric.name)
