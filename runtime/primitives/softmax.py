"""Softmax, and its cross-entropy with integer labels."""

from collections.abc import Sequence
from typing import Any

from ...kernels import softmax as kernels
from ..convert import convert
from ..errors import ShapeError
from ..tensor import Spec, Tensor
from .elementwise import cast, exp, iota, where
from .indexing import checked_indices
from .layout import expand_dims, stop_gradient, transpose
from .primitive import Primitive, normalize_axis, require_kind
from .reduce import reduce

_softmax = Primitive("softmax", kernel=kernels.softmax)
_softmax.shape_rule(lambda x, log: x)


@_softmax.gradient
def _softmax_gradient(index: int, dy: Tensor, y: Tensor, x: Tensor, *, log: bool) -> Tensor:
    dy, y = (cast(value, x.dtype.wide) for value in (dy, y))
    dx = dy - exp(y) * reduce("sum", dy, -1, True) if log else y * (dy - reduce("sum", dy * y, -1, True))
    return cast(dx, x.dtype)


def softmax(x: Any, axis: Any = -1, log: bool = False) -> Tensor:
    x, op = convert(x), "log_softmax" if log else "softmax"
    require_kind(op, x.dtype, "f")
    axis, order = normalize_axis(op, axis, x.ndim), list(range(x.ndim))
    if axis == order[-1]:
        return _softmax(x, log=log)
    order[axis], order[-1] = order[-1], axis
    return transpose(_softmax(transpose(x, order), log=log), order)


_cross_entropy = Primitive("cross_entropy", kernel=kernels.cross_entropy)


@_cross_entropy.shape_rule
def _cross_entropy_shape(logits: Spec, labels: Spec) -> tuple[Spec, ...]:
    statistic = Spec(labels.shape, logits.dtype.wide)
    return Spec(labels.shape, logits.dtype), statistic, statistic


@_cross_entropy.gradient
def _cross_entropy_gradient(
    index: int, arriving: Sequence[Tensor | None], outputs: Sequence[Tensor], logits: Tensor, labels: Tensor
) -> Tensor | None:
    """The peak only shifts the row, so it counts as a constant; the slope of the log of the sum is the softmax."""
    (by_loss, _, by_log_total), (_, peak, log_total) = arriving, outputs
    probabilities = exp(cast(logits, peak.dtype) - expand_dims(stop_gradient(peak), -1) - expand_dims(log_total, -1))
    parts = [] if by_log_total is None else [probabilities * expand_dims(by_log_total, -1)]
    if by_loss is not None:
        is_label = expand_dims(labels, -1) == iota(logits.shape[-1], labels.dtype)
        parts.append(where(is_label, probabilities - 1, probabilities) * expand_dims(cast(by_loss, peak.dtype), -1))
    return cast(sum(parts[1:], parts[0]), logits.dtype) if parts else None


def sparse_cross_entropy(labels: Any, logits: Any, op: str = "sparse_softmax_cross_entropy_with_logits") -> Tensor:
    """Labels may be floats that are whole numbers."""
    logits, labels = convert(logits), convert(labels)
    require_kind(op, logits.dtype, "f")
    if not logits.ndim or not logits.shape[-1] or labels.shape != logits.shape[:-1]:
        raise ShapeError(
            f"{op}: expected one label for each row of classes, so logits of shape {logits.shape} need labels of "
            f"shape {logits.shape[:-1]} and at least one class, but the labels have shape {labels.shape}."
        )
    return _cross_entropy(logits, checked_indices(labels, logits.shape[-1], op, "label"))
