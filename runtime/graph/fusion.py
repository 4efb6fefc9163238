"""Joins elementwise nodes of one shape into single launches."""

import collections
import dataclasses

from ...kernels import elementwise
from ..primitives.elementwise import ELEMENTWISE
from ..tensor import Tensor
from .graph import Node
from .passes import Step

_MOST_NODES = 64  # in a launch, to bound its compile time
_MOST_OPERANDS = 14  # a thread holds 16 bytes or more of each in registers


def fuse(step: Step) -> Step:
    """A node moves forward into the group that first needs it, so every group can run where its last node stood."""
    groups: dict[int, list[Node]] = {}
    needed_at: dict[Tensor, set[int]] = collections.defaultdict(set)
    end = len(step.nodes)
    for value in (*step.outputs, *step.writes.values()):
        needed_at[value].add(end)
    for place, node in reversed(list(enumerate(step.nodes))):
        if node.primitive is ELEMENTWISE and (first := min(needed_at[node.outputs[0]])) < end:
            place = first if _fits(node, groups[first], needed_at, first) else place
        groups.setdefault(place, []).append(node)
        for value in node.inputs:
            needed_at[value].add(place)

    nodes = []
    for place, group in sorted(groups.items()):
        leaving = [y for node in reversed(group) for y in node.outputs if needed_at[y] != {place}]
        nodes.append(group[0] if len(group) == 1 else _join(group[::-1], leaving))
    return dataclasses.replace(step, nodes=nodes)


def _fits(node: Node, group: list[Node], needed_at: dict[Tensor, set[int]], place: int) -> bool:
    last, members = group[0], [*group, node]
    if last.primitive is not ELEMENTWISE or last.outputs[0].shape != node.outputs[0].shape:
        return False
    inner = {y for member in members for y in member.outputs if needed_at[y] == {place}}
    operands = {value for member in members for value in (*member.inputs, *member.outputs)} - inner
    return len(members) <= _MOST_NODES and len(operands) <= _MOST_OPERANDS


def _join(group: list[Node], outputs: list[Tensor]) -> Node:
    steps: list[elementwise.Step] = []
    inputs: list[Tensor] = []
    step_of: dict[Tensor, int] = {}
    for node in group:
        formula, numbers = node.attributes["formula"], list[int]()
        for step in formula.steps:
            if step.op != "input":
                steps.append(step._replace(arguments=tuple(numbers[argument] for argument in step.arguments)))
                numbers.append(len(steps) - 1)
                continue
            if (value := node.inputs[step.detail]) not in step_of:
                step_of[value] = len(steps)
                steps.append(step._replace(detail=len(inputs)))
                inputs.append(value)
            numbers.append(step_of[value])
        step_of.update(zip(node.outputs, (numbers[output] for output in formula.outputs)))
    joined = elementwise.Formula(tuple(steps), tuple(step_of[y] for y in outputs))
    attributes = {"formula": joined, "shape": tuple(outputs[0].shape)}
    return Node(ELEMENTWISE, tuple(inputs), tuple(outputs), attributes, group[0].device)
