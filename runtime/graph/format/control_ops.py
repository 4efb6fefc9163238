"""The ops of a file that have bodies, and the others that control flow and gradients leave in a graph."""

from collections.abc import Sequence

from ... import primitives as p
from ...primitives.primitive import PRIMITIVES, require_kind
from ...tensor import Spec, Tensor
from .. import control_flow, gradients, host_ops
from ..graph import Graph
from .fields import MOST_NODES, Malformed
from .ops import op, require


def _agree(what: str, found: Sequence[Tensor], wanted: Sequence[Tensor | Spec]) -> None:
    if [x.spec for x in found] != [Spec(x.shape, x.dtype) for x in wanted]:
        expected, came = (", ".join(f"{x.dtype}{list(x.shape)}" for x in part)[:200] for part in (wanted, found))
        raise Malformed(f"{what} must be ({expected}), but are ({came})")


@op
def _cond(*inputs: Tensor, if_true: Graph, if_false: Graph) -> Sequence[Tensor]:
    if not inputs:
        raise Malformed("it needs a condition, but has no inputs")
    require(inputs[0], "condition", (), "bool")
    _agree("the inputs of `if_true`", if_true.inputs, inputs[1:])
    _agree("the inputs of `if_false`", if_false.inputs, inputs[1:])
    _agree("the outputs of `if_false`", if_false.outputs, if_true.outputs)
    return control_flow.COND.apply(*inputs, if_true=if_true, if_false=if_false)


@op
def _while_loop(*inputs: Tensor, body: Graph, flag: int) -> Sequence[Tensor]:
    _agree("the inputs of its body", body.inputs, inputs)
    _agree("the outputs of its body", body.outputs, inputs[: len(body.outputs)])
    if flag >= len(body.outputs):
        raise Malformed(f"`flag` must number one of its {len(body.outputs)} outputs, but is {flag}")
    require(inputs[flag], "flag", (), "bool")
    return control_flow.WHILE.apply(*inputs, body=body, flag=flag)


@op
def _scan(*inputs: Tensor, body: Graph, carried: int, scanned: int, reverse: bool) -> Sequence[Tensor]:
    carry, xs, constants = inputs[:carried], inputs[carried : carried + scanned], inputs[carried + scanned :]
    if len(xs) != scanned or len({x.shape[:1] for x in xs}) != 1 or not xs[0].ndim:
        raise Malformed(f"after {carried} carried inputs it needs {scanned}, whose first axes have one length")
    _agree("the inputs of its body", body.inputs, [*carry, *(Spec(x.shape[1:], x.dtype) for x in xs), *constants])
    _agree("the first outputs of its body", body.outputs[:carried], carry)
    return control_flow.SCAN.apply(*inputs, body=body, carried=carried, scanned=scanned, reverse=reverse)


@op
def _unstack_rows(x: Tensor) -> Sequence[Tensor]:
    if not x.ndim or len(x) > MOST_NODES:
        raise Malformed(f"its input must have from 0 to {MOST_NODES:,} rows, but has shape {x.shape}")
    return PRIMITIVES["unstack_rows"].apply(x)


@op
def _stack_rows(*rows: Tensor) -> Tensor:
    return p.stack(rows, 0)


@op
def _recompute_grad(*inputs: Tensor, body: Graph) -> Sequence[Tensor]:
    _agree("the inputs of its body", body.inputs, inputs)
    return gradients.RECOMPUTE.apply(*inputs, body=body)


@op
def _barrier(x: Tensor) -> Tensor:
    return gradients.BARRIER(x)


@op
def _custom_gradient(*inputs: Tensor, results: int, saved: int, backward: Graph) -> Sequence[Tensor]:
    if results + saved > len(inputs):
        raise Malformed(f"it needs at least {results + saved} inputs, but has {len(inputs)}")
    _agree("the inputs of `backward`", backward.inputs, inputs[: results + saved])
    _agree("the outputs of `backward`", backward.outputs, inputs[results + saved :])
    return gradients.CUSTOM_GRADIENT.apply(*inputs, results=results, saved=saved, backward=backward)


@op
def _check_numerics(x: Tensor, *, message: str) -> Tensor:
    require_kind("check_numerics", x.dtype, "f")
    return host_ops.CHECK_NUMERICS(x, message=message)
