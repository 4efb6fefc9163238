"""Drops what no output, write or stateful node depends on."""

import dataclasses

from .step import Step


def prune(step: Step) -> Step:
    needed, nodes = {*step.outputs, *step.writes.values()}, []
    for node in reversed(step.nodes):
        if node.primitive.stateful or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    reads = {variable: value for variable, value in step.reads.items() if value in needed}
    return dataclasses.replace(step, nodes=nodes[::-1], reads=reads)
