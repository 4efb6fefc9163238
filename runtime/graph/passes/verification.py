"""What every pass must leave intact."""

from collections.abc import Hashable, Iterable

from ...tensor import EagerTensor, Spec, Tensor
from ..graph import Node
from .step import Step


class BrokenGraph(Exception):
    """Says what is wrong. The pipeline adds whose fault it is."""


class Verifier:
    """Holds each later form of a step to its first."""

    def __init__(self, first: Step) -> None:
        self._first = first
        self._effects = [node for node in first.nodes if node.primitive.stateful]
        self._inferred = set(first.nodes)  # nodes never change, so each needs its shape rule run once

    def verify(self, step: Step) -> None:
        self._verify_signature(step)
        self._verify_order(step)
        for node in step.nodes:
            if node not in self._inferred:
                _verify_specs(node)
        self._inferred = set(step.nodes)
        remaining = (_effect(node) for node in step.nodes if node.primitive.stateful)
        for node in self._effects:
            if _effect(node) not in remaining:  # consumes it, so the order counts
                raise BrokenGraph(f"the stateful node {_name(node)} is gone, changed or out of order")

    def _verify_signature(self, step: Step) -> None:
        first = self._first
        if list(map(id, step.inputs)) != list(map(id, first.inputs)):
            raise BrokenGraph("its inputs have changed")
        if _specs(step.outputs) != _specs(first.outputs):
            raise BrokenGraph(f"its outputs must be {_list(first.outputs)}, but are {_list(step.outputs)}")
        if step.writes.keys() != first.writes.keys():
            names = ", ".join(sorted(f"'{variable.name}'" for variable in step.writes.keys() ^ first.writes.keys()))
            raise BrokenGraph(f"a write was dropped or added, to {names}")
        for variable, value in (*step.reads.items(), *step.writes.items()):
            if value.spec != variable.spec:
                raise BrokenGraph(f"variable '{variable.name}' is {_text(variable.spec)}, but meets {_list([value])}")

    @staticmethod
    def _verify_order(step: Step) -> None:
        defined = {*step.inputs, *step.reads.values()}
        for node in step.nodes:
            for x in node.inputs:
                if x not in defined and not isinstance(x, EagerTensor):
                    raise BrokenGraph(f"{_name(node)} reads {_list([x])}, which no earlier node computes")
            for y in node.outputs:
                if y in defined or isinstance(y, EagerTensor):
                    raise BrokenGraph(f"{_name(node)} computes {_list([y])}, which already has a value")
                defined.add(y)
        for y in (*step.outputs, *step.writes.values()):
            if y not in defined and not isinstance(y, EagerTensor):
                raise BrokenGraph(f"no node computes its result {_list([y])}")


def _verify_specs(node: Node) -> None:
    try:
        inferred = list(node.primitive.infer(_specs(node.inputs), node.attributes))
    except Exception as error:
        raise BrokenGraph(f"{_name(node)} cannot take {_list(node.inputs)}: {error}") from error
    if inferred != _specs(node.outputs):
        raise BrokenGraph(f"{_name(node)} gives {', '.join(map(_text, inferred))}, but claims {_list(node.outputs)}")


def _effect(node: Node) -> Hashable:
    return node.primitive, tuple(node.attributes.items()), tuple(_specs(node.inputs))


def _specs(tensors: Iterable[Tensor]) -> list[Spec]:
    return [x.spec for x in tensors]


def _name(node: Node) -> str:
    return f"{node.primitive.name} (from {node.line})" if node.line else node.primitive.name


def _text(spec: Spec) -> str:
    return f"{spec.dtype}{list(spec.shape)}"


def _list(tensors: Iterable[Tensor]) -> str:
    return ", ".join(map(_text, _specs(tensors))) or "nothing"
