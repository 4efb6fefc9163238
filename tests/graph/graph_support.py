"""What the tests of graphs share."""

import numpy as np
from numerics import host

import kernelflow as kf


def bits(tensor):
    """Equal for tensors that differ only in which NaN they hold."""
    values = host(tensor)
    return tensor.spec, (np.where(np.isnan(values), np.nan, values) if tensor.dtype.is_floating else values).tobytes()


class _Seen(Exception):
    pass


def optimized_ops(function, *args):
    """The ops that the built-in passes leave for fusion. Nothing is compiled."""
    ops = []

    def look(graph):
        ops.extend(node.op for node in graph.nodes)
        raise _Seen

    handle = kf.register_graph_pass(look, name="look")
    try:
        kf.function(function)(*args)
    except kf.errors.InvalidArgumentError as error:
        if not isinstance(error.__cause__, _Seen):
            raise
    finally:
        handle.remove()
    return ops
