"""Merges nodes that apply one primitive to the same inputs.

Two random draws read different states, and a recomputation starts from a barrier's outputs, so neither is merged.
"""

from collections.abc import Hashable, Sequence

from ...tensor import Tensor
from ..graph import Node
from .rewriting import Rewriter, rewrite
from .step import Step


def merge_subexpressions(step: Step) -> Step:
    seen: dict[Hashable, Node] = {}

    def merge(node: Node, rewriter: Rewriter) -> Sequence[Tensor]:
        # Tensors go by identity, as `==` is an op. A float goes by its bits, as 0.0 equals -0.0.
        attributes = frozenset((k, v.hex() if isinstance(v, float) else v) for k, v in node.attributes.items())
        first = seen.setdefault((node.primitive, node.device, attributes, *map(id, node.inputs)), node)
        return rewriter.keep(node) if first is node else first.outputs

    return rewrite(step, merge)
