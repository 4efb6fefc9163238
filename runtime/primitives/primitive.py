"""A primitive is one block: a shape rule, a gradient and a lowering. Eager calls, traces and tapes share `apply`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ...kernels.operand import Operand, Shape
from ...kernels.plan import Plan
from ..context import state
from ..dtypes import DType
from ..errors import DTypeError, ShapeError
from ..execution import eager
from ..tensor import Spec, Tensor, Value

Rule = TypeVar("Rule", bound=Callable[..., Any])

_KINDS = {"f": "floats", "iu": "integers", "fiu": "numbers", "b": "bools"}

PRIMITIVES: dict[str, "Primitive"] = {}  # by name


class Primitive:
    """Attributes are hashable keywords. With several outputs, each rule has a tuple where it would have the one.

    kernel: `f(plan, *inputs, out, **attributes)`, which plans launches that fill fresh, contiguous outputs.
    view: `f(plan, *inputs, **attributes)`, for a primitive that returns its own operand, to share its input's bytes.
    stateful: its nodes are never pruned, merged, folded or reordered.
    splits: its nodes run between a graph's compiled segments.
    """

    def __init__(
        self,
        name: str,
        *,
        kernel: Callable[..., None] | None = None,
        view: Callable[..., Operand] | None = None,
        stateful: bool = False,
        splits: bool = False,
    ) -> None:
        self.name, self._kernel, self._view = name, kernel, view
        self.stateful, self.splits = stateful, splits
        self._gradient: Callable[..., Tensor | None] | None = None
        PRIMITIVES.setdefault(name, self)

    def shape_rule(self, rule: Rule) -> Rule:
        """`rule(*specs, **attributes)` gives the outputs' specs, and refuses bad inputs before any launch."""
        self._shape_rule = rule
        return rule

    def gradient(self, rule: Rule) -> Rule:
        """`rule(index, dy, y, *inputs, **attributes)` gives one input's gradient, in primitives so that it nests."""
        self._gradient = rule
        return rule

    def __call__(self, *inputs: Tensor, **attributes: Any) -> Tensor:
        return self.apply(*inputs, **attributes)[0]

    def apply(self, *inputs: Tensor, **attributes: Any) -> tuple[Tensor, ...]:
        outputs = (state.graph.add if state.graph else eager.execute)(self, inputs, attributes)
        if self._gradient:
            for tape in state.tapes:
                tape.record(self, inputs, outputs, attributes)
        return outputs

    def infer(self, inputs: Sequence[Spec], attributes: Mapping[str, Any]) -> Sequence[Spec]:
        specs = self._shape_rule(*inputs, **attributes)
        return [specs] if isinstance(specs, Spec) else tuple(specs)

    def lower(self, plan: Plan, *inputs: Operand, **attributes: Any) -> Sequence[Operand]:
        specs = self._shape_rule(*map(Spec.of, inputs), **attributes)
        if self._view:
            return [self._view(plan, *inputs, **attributes)]
        assert self._kernel
        is_single = isinstance(specs, Spec)
        outputs = tuple(plan.empty(dtype, tuple(shape)) for shape, dtype in ([specs] if is_single else specs))
        self._kernel(plan, *inputs, out=outputs[0] if is_single else outputs, **attributes)
        return outputs

    def input_gradient(
        self,
        index: int,
        arriving: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        attributes: Mapping[str, Any],
    ) -> Tensor | None:
        assert self._gradient
        dy, y = (arriving[0], outputs[0]) if len(outputs) == 1 else (arriving, outputs)
        return self._gradient(index, dy, y, *inputs, **attributes)


def require_kind(op: str, dtype: DType, kinds: str) -> None:
    if dtype.kind not in kinds:
        raise DTypeError(f"{op}: expected {_KINDS[kinds]}, but got {dtype}. Convert it with `cast`.")


def normalize_axis(op: str, axis: Any, rank: int) -> int:
    if not hasattr(axis, "__index__") or not -rank <= operator.index(axis) < rank:
        raise ShapeError(f"{op}: `axis` must be an int in [{-rank}, {rank}) for {rank} axes, but is {axis!r}.")
    return operator.index(axis) % rank


def as_ints(op: str, name: str, values: Any) -> tuple[int, ...]:
    """From one int or a sequence of them, which may be an array or an eager tensor."""
    values = values.numpy() if isinstance(values, Value) else values
    try:
        return tuple(map(operator.index, values if hasattr(values, "__iter__") else [values]))
    except TypeError:
        raise ShapeError(f"{op}: `{name}` must be made of ints, but is {values!r}.") from None


def as_shape(op: str, shape: Any) -> Shape:
    sides = as_ints(op, "shape", shape)
    if any(side < 0 for side in sides):
        raise ShapeError(f"{op}: a shape cannot have a negative side, but got {sides}.")
    return sides


def broadcast_shapes(op: str, *shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for sides in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes)):
        if len(distinct := set(sides) - {1}) > 1:
            listed = " and ".join(str(tuple(shape)) for shape in shapes if shape)
            raise ShapeError(f"{op}: shapes {listed} do not broadcast. From the last axis, sides must be equal or 1.")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)
