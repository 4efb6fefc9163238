"""Composes chains of one kind of view, and drops the views that change nothing."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...tensor import Tensor
from ..graph import Node
from .rewriting import Rewriter, rewrite
from .step import Step

_Attributes = Mapping[str, Any]


def _slice_of_slice(first: _Attributes, second: _Attributes) -> _Attributes:
    return {"ranges": tuple(map(_positions, first["ranges"], second["ranges"]))}


def _positions(kept: range, chosen: range) -> range:
    if len(chosen) < 2:  # its step means nothing, and a product of such steps could outgrow a stride
        return range(kept[chosen.start], kept[chosen.start] + 1) if chosen else range(0)
    start, stride = kept[chosen.start], kept.step * chosen.step
    return range(start, start + stride * len(chosen), stride)


# For each kind of view: the attributes of two in a row.
_COMPOSED: dict[str, Callable[[_Attributes, _Attributes], _Attributes]] = {
    "reshape": lambda first, second: second,
    "broadcast_to": lambda first, second: second,
    "transpose": lambda first, second: {"axes": tuple(first["axes"][axis] for axis in second["axes"])},
    "slice": _slice_of_slice,
}
VIEWS = {*_COMPOSED, "identity", "stop_gradient"}  # each element of their output is an element of their input


def simplify_views(step: Step) -> Step:
    return rewrite(step, _simplify)


def _simplify(node: Node, rewriter: Rewriter) -> Sequence[Tensor]:
    if node.primitive.name not in VIEWS:
        return rewriter.keep(node)
    before = rewriter.producers.get(node.inputs[0])
    if before and before.primitive is node.primitive:
        attributes = _COMPOSED[node.primitive.name](before.attributes, node.attributes)
        node = dataclasses.replace(node, inputs=before.inputs, attributes=attributes)
    return node.inputs if _changes_nothing(node) else rewriter.keep(node)


def _changes_nothing(view: Node) -> bool:
    shape = view.inputs[0].shape
    if view.primitive.name == "transpose":
        return view.attributes["axes"] == tuple(range(len(shape)))
    if view.primitive.name == "slice":
        return view.attributes["ranges"] == tuple(map(range, shape))
    return view.outputs[0].shape == shape
