"""Plans a whole step: its nodes, then its outputs, and its variable writes last. Allocates nothing."""

import collections
from typing import NamedTuple

from ...kernels import elementwise
from ...kernels.operand import Buffer, Operand
from ...kernels.plan import Plan
from ...kernels.target import Target
from ..execution.executable import Executable
from ..primitives.elementwise import ELEMENTWISE
from ..tensor import EagerTensor, Tensor, Value
from ..variable import Variable
from .graph import Node
from .passes import Step


class Lowered(NamedTuple):
    executable: Executable
    fixed: dict[Value, Buffer]  # the variables and captured tensors, each contiguous


class _Commit(NamedTuple):
    formula: elementwise.Formula
    inputs: list[Operand]
    homes: tuple[Operand, ...]


def lower(step: Step, target: Target) -> Lowered:
    plan = Plan(target)
    used = [*(x for node in step.nodes for x in node.inputs), *step.outputs, *step.writes.values()]
    outside = [*step.reads, *step.writes, *(x for x in used if isinstance(x, EagerTensor))]
    operands = {value: Operand.dense(value.dtype, tuple(value.shape)) for value in (*outside, *step.inputs)}
    operands |= {value: operands[variable] for variable, value in step.reads.items()}
    fixed = {value: operands[value].buffer for value in outside}
    feeds = [operands[x].buffer for x in step.inputs]

    # A formula whose results go nowhere but into variables computes them in place, as part of the commit.
    uses, owner = collections.Counter(used), {value: variable for variable, value in step.writes.items()}
    in_place: list[Node] = []
    for node in step.nodes:
        if node.primitive is ELEMENTWISE and all(y in owner and uses[y] == 1 for y in node.outputs):
            in_place.append(node)
        else:
            results = node.primitive.lower(plan, *(operands[x] for x in node.inputs), **node.attributes)
            operands.update(zip(node.outputs, results))

    taken = {*fixed.values(), *feeds}
    fetches = [_own_buffer(plan, operands[y], taken) for y in step.outputs]
    commits = [
        _Commit(node.attributes["formula"], [operands[x] for x in node.inputs], _homes(node, owner, operands))
        for node in in_place
    ]
    commits += [
        _Commit(elementwise.Formula.cast(value.dtype, value.dtype), [operands[value]], (operands[variable],))
        for variable, value in step.writes.items()
        if value in operands
    ]
    _save_overwritten_inputs(plan, commits)
    first_commit = len(plan.launches)
    for formula, inputs, homes in commits:
        elementwise.evaluate(plan, *inputs, out=homes, formula=formula, commits=True)

    # A CUDA graph freezes addresses, so there the feeds and fetches have their own places in the slab.
    bound = [*fixed.values(), *(feeds + fetches if target.is_host else [])]
    return Lowered(Executable(plan, bound, feeds=feeds, fetches=fetches, first_commit=first_commit), fixed)


def _homes(node: Node, owner: dict[Tensor, Variable], operands: dict[Value, Operand]) -> tuple[Operand, ...]:
    return tuple(operands[owner[y]] for y in node.outputs)


def _own_buffer(plan: Plan, output: Operand, taken: set[Buffer]) -> Buffer:
    """A buffer that holds just this output, contiguous."""
    is_whole = output.is_contiguous and output.buffer.nbytes == output.size * output.itemsize and not output.offset
    buffer = output.buffer if is_whole and output.buffer not in taken else elementwise.duplicate(plan, output).buffer
    taken.add(buffer)
    return buffer


def _save_overwritten_inputs(plan: Plan, commits: list[_Commit]) -> None:
    """Copy each old value that a commit would read after it has been overwritten, by itself or by one before it."""
    overwritten: set[Buffer] = set()
    for commit in commits:
        overwritten.update(home.buffer for home in commit.homes)
        for index, operand in enumerate(commit.inputs):
            if operand.buffer in overwritten and operand not in commit.homes:
                commit.inputs[index] = elementwise.duplicate(plan, operand)
