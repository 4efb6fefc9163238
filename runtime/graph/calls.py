"""An elementwise node before fusion, seen as one call: an op on tensors and literals."""

from typing import Any, NamedTuple

from ...kernels.elementwise import Formula, Step
from ...kernels.operand import Shape
from ..primitives.elementwise import ELEMENTWISE
from ..tensor import Tensor
from .graph import Node

Literal = Step  # a constant step: a number of a dtype, which reaches a kernel as an argument
Argument = Tensor | Literal


class Call(NamedTuple):
    """`op` is a row of the elementwise table; "fill", whose one argument is a literal; or "iota", which has none."""

    op: str
    dtype: str
    arguments: tuple[Argument, ...]

    @staticmethod
    def of(node: Node) -> "Call | None":
        """None unless the node is a single elementwise op."""
        if node.primitive is not ELEMENTWISE:
            return None
        *leaves, last = (formula := node.attributes["formula"]).steps
        if formula.outputs != (len(leaves),) or last.op == "input":
            return None
        if any(leaf.op not in ("input", "constant") for leaf in leaves):
            return None
        if last.op == "constant":
            return Call("fill", last.dtype, (last,))
        chosen = (leaves[number] for number in last.arguments)
        return Call(last.op, last.dtype, tuple(node.inputs[x.detail] if x.op == "input" else x for x in chosen))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(x for x in self.arguments if isinstance(x, Tensor))

    def attributes(self, shape: Shape = ()) -> dict[str, Any]:
        """Of the node that makes this call on `tensors`. Only a call without tensors needs a shape."""
        numbers = iter(range(len(self.arguments)))
        steps = [Step("input", x.dtype, detail=next(numbers)) if isinstance(x, Tensor) else x for x in self.arguments]
        if self.op != "fill":
            steps.append(Step(self.op, self.dtype, tuple(range(len(steps)))))
        return {"formula": Formula.of(*steps), "shape": () if self.tensors else tuple(shape)}
