"""The primitives that only fusion makes. They come after differentiation, so they have no gradients."""

from typing import Any

from ...kernels import conv, gemm, reduce
from ...kernels.elementwise import Epilogue, Formula
from ...kernels.operand import Operand, Shape
from ...kernels.plan import Plan
from ..dtypes import DTYPES
from ..primitives.primitive import Primitive
from ..tensor import Spec

# By the name of their primitive: the kernels that can apply a formula to their result.
TAKES_EPILOGUE: dict[str, Any] = {
    "matmul": gemm.matmul,
    "conv": conv.forward,
    "conv_input_gradient": conv.input_gradient,
}


def _outputs(formula: Formula, shape: Shape) -> list[Spec]:
    return [Spec(shape, DTYPES[formula.steps[number].dtype]) for number in formula.outputs]


FORMULA_THEN_REDUCE = Primitive("formula_then_reduce", kernel=reduce.reduce_formula)


@FORMULA_THEN_REDUCE.shape_rule
def _reduced_specs(*inputs: Spec, formula: Formula, shape: Shape, op: str, axes: Shape) -> tuple[Spec, ...]:
    *stored, last = _outputs(formula, shape)
    return *stored, Spec(tuple(side for axis, side in enumerate(shape) if axis not in axes), last.dtype)


def _product_kernel(
    plan: Plan,
    a: Operand,
    b: Operand,
    *inputs: Operand,
    out: tuple[Operand, ...],
    formula: Formula,
    shape: Shape,
    product: tuple[str, Shape, tuple[tuple[str, Any], ...]],
) -> None:
    """`product` is its primitive's name, the shape of its result, and its attributes."""
    name, product_shape, attributes = product
    result, epilogue = plan.empty(a.dtype, product_shape), Epilogue(formula, inputs, out)
    TAKES_EPILOGUE[name](plan, a, b, out=result, epilogue=epilogue, **dict(attributes))
    epilogue.finish(plan, result)


PRODUCT_THEN_FORMULA = Primitive("product_then_formula", kernel=_product_kernel)
PRODUCT_THEN_FORMULA.shape_rule(lambda *inputs, formula, shape, product: tuple(_outputs(formula, shape)))
