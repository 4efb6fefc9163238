"""The part of a graph that lies between some of its tensors and others."""

from collections.abc import Sequence

from ..errors import InvalidArgumentError
from ..tensor import Tensor, Value
from .graph import ASSIGN, READ, Graph, Node, interpret


def extract(graph: Graph, feeds: Sequence[Tensor], fetches: Sequence[Tensor], names: dict[Tensor, str]) -> Graph:
    """It keeps what the fetches need, and the checks and random state that go with that. Other effects are dropped."""
    fed = set(feeds)
    nodes = _needed(graph, fed, fetches, [])
    states = {x for node in nodes if node.primitive.name == "random_bits" for x in node.inputs}
    generators = {n.attributes["variable"] for n in nodes if n.primitive is READ and n.outputs[0] in states}
    known = {x for node in nodes for x in (*node.inputs, *node.outputs)}
    effects = [n for n in graph.nodes if n.primitive is ASSIGN and n.attributes["variable"] in generators]
    nodes = _needed(graph, fed, fetches, [*effects, *_checks_of(graph, known)])

    used = {*fetches, *(x for node in nodes for x in node.inputs)}
    if missing := [names[x] for x in graph.inputs if x in used and x not in fed]:
        raise InvalidArgumentError(f"prune: the fetches depend on input {', '.join(missing)}. Add it to `feeds`.")
    part = Graph()
    with part.tracing():
        values = {x: part.placeholder(x.spec) for x in feeds}
        for node in nodes:  # one by one, because a node may have a fed output beside one that is needed
            results = interpret([node], {x: values[x] for x in node.inputs if x in values}, node.outputs)
            values.update((y, result) for y, result in zip(node.outputs, results) if y not in fed)
    part.outputs = [values.get(y, y) for y in fetches]
    return part


def _needed(graph: Graph, fed: set[Tensor], fetches: Sequence[Tensor], effects: Sequence[Node]) -> list[Node]:
    """A read needs the assignment before it."""
    needed: set[Value] = {y for y in fetches if y not in fed}
    nodes, kept = [], set(effects)
    for node in reversed(graph.nodes):
        gives = [node.attributes["variable"]] if node.primitive is ASSIGN else node.outputs
        if node in kept or not needed.isdisjoint(gives):
            needed.difference_update(gives)
            needed.update([node.attributes["variable"]] if node.primitive is READ else set(node.inputs) - fed)
            nodes.append(node)
    return nodes[::-1]


def _checks_of(graph: Graph, known: set[Tensor]) -> list[Node]:
    """The checks of indices that are known, or that follow from known tensors by elementwise ops."""
    reached, checks = set(known), []
    for node in graph.nodes:
        if node.inputs and reached.issuperset(node.inputs):
            if node.primitive.name == "elementwise":
                reached.update(node.outputs)
            elif node.primitive.name == "check_indices":
                checks.append(node)
    return checks
