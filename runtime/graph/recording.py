"""Gradients, inside a graph, of the nodes that the host runs.

Which branch is taken, and how often a loop turns, is known only when the graph runs. So such a node runs under a tape
of its own, and hands it on as one more output. Its gradient is a node that plays that tape back, and hands on a tape
in its turn, for the next order.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..context import scope
from ..devices import CPU
from ..dtypes import DTYPES
from ..primitives.primitive import Primitive, unseen
from ..tape import GradientTape
from ..tensor import EagerTensor, Spec, Storage, Tensor
from .graph import Graph
from .program import Gradients, call

_OPAQUE = Spec((0,), DTYPES["uint8"])


class _Recording(EagerTensor):
    """The tape of one run of a node. It is an empty tensor, so that it travels between nodes as any value does."""

    def __init__(self, tape: GradientTape, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        super().__init__(_OPAQUE, CPU, Storage(CPU.allocate(0)))
        self.tape, self.sources, self.targets = tape, sources, targets  # the node's inputs and outputs, as it saw them


def _record(*inputs: Tensor, body: Graph) -> list[Tensor]:
    sources = list(map(unseen, inputs))
    with GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(sources)
        targets = call(body, sources)
    return [*targets, _Recording(tape, sources, targets)]


RECORD = Primitive("record", run=_record, stateful=True, splits=True)
RECORD.shape_rule(lambda *inputs, body: [*(y.spec for y in body.outputs), _OPAQUE])


def _play_back(*inputs: Tensor, wanted: tuple[int, ...], given: tuple[int, ...]) -> list[Tensor]:
    """Takes a node's inputs, the gradients of its `given` outputs, and its recording."""
    *tensors, recording = inputs
    assert isinstance(recording, _Recording)
    dys = list(map(unseen, tensors[len(recording.sources) :]))
    with recording.tape.fork() as tape:
        tape.watch(dys)
        ys, xs = [recording.targets[index] for index in given], [recording.sources[index] for index in wanted]
        found = tape.gradient(ys, xs, dys, unconnected_gradients="zero")
    return [*found, _Recording(tape, [*recording.sources, *dys, recording], found)]


PLAY_BACK = Primitive("play_back", run=_play_back, stateful=True, splits=True)
PLAY_BACK.shape_rule(lambda *inputs, wanted, given: [*(inputs[index] for index in wanted), _OPAQUE])


@RECORD.joint_gradient
@PLAY_BACK.joint_gradient
def _gradient(sought: tuple[int, ...], dys: Gradients, ys: Sequence[Tensor], *inputs: Tensor, **_: Any) -> Gradients:
    given = {index: dy for index, dy in enumerate(dys) if dy is not None}
    return PLAY_BACK.apply(*inputs, *given.values(), ys[-1], wanted=sought, given=tuple(given))[:-1]


def run_later_under_tape(
    primitive: Primitive, inputs: Sequence[Tensor], attributes: Mapping[str, Any]
) -> tuple[Tensor, ...]:
    """Trace a node that splits, and that a tape may want to differentiate."""
    body = Graph()
    with body.tracing():
        body.outputs = list(primitive.apply(*(body.placeholder(x.spec) for x in inputs), **attributes))
    if any(y.dtype.is_floating for y in body.outputs):
        return RECORD.apply(*inputs, body=body)[:-1]
    with scope(tapes=()):
        return primitive.apply(*inputs, **attributes)
