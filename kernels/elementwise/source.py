"""Writes a formula as the members of the Formula struct in elementwise.cu."""

from collections.abc import Sequence

from ..dtypes import ELEMENTS
from .formula import Formula, Step
from .table import ROWS


def formula_macro(formula: Formula, input_access: Sequence[str], output_access: Sequence[str]) -> str:
    """The fields are the inputs, the outputs and then the constants, each in order."""
    inputs = {step.detail: _type(step) for step in formula.steps if step.op == "input"}
    outputs = [(k, number, _type(formula.steps[number])) for k, number in enumerate(formula.outputs)]
    numbered = list(enumerate(formula.steps))
    lines = [
        *(f"Port<{inputs[k]}, {access}> in{k};" for k, access in enumerate(input_access)),
        *(f"Port<{type_}, {output_access[k]}> out{k};" for k, _, type_ in outputs),
        *(f"Wide<{_type(step)}> constant{n};" for n, step in numbered if step.op == "constant"),
        "DEVICE void evaluate(const Position& at) const {",
        *(f"  const auto x{k} = in{k}.load(at);" for k in range(len(input_access))),
        *(f"  Lanes<{type_}> y{k};" for k, _, type_ in outputs),
        "  UNROLL for (int i = 0; i < WIDTH; i++) {",
        *(f"    const auto v{n} = {_expression(n, step)};" for n, step in numbered),
        *(f"    y{k}[i] = v{number};" for k, number, _ in outputs),
        "  }",
        *(f"  out{k}.store(at, y{k});" for k, _, _ in outputs),
        "}",
    ]
    return " \\\n  ".join(["#define FORMULA", *lines])


def _type(step: Step) -> str:
    return ELEMENTS[step.dtype].cuda


def _expression(number: int, step: Step) -> str:
    if step.op == "input":
        return f"x{step.detail}[i]"
    if step.op == "constant":
        return f"constant{number}"
    exact = "at.flat + i" if step.op == "iota" else ROWS[step.op].cuda.format(*(f"v{n}" for n in step.arguments))
    return f"rounded<{_type(step)}>({exact})"
