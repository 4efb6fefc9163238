"""The CPU twin of elementwise.cu."""

import math
from typing import Any

import numpy as np

from ..dtypes import ELEMENTS, Array, widen
from .formula import Formula
from .table import ROWS

_PIECE = 1 << 15  # elements computed at a time, so that intermediate values stay in the cache


def evaluate(*inputs: Array, out: tuple[Array, ...], formula: Formula, commits: bool = False) -> None:
    """`commits` needs no guard here: on the CPU a failed check raises, and so never reaches a commit."""
    shape = out[0].shape
    row = math.prod(shape[1:])
    if not shape or out[0].size <= _PIECE:
        _evaluate_piece(inputs, out, formula, 0)
        return
    rows = max(1, _PIECE // row)
    for first in range(0, shape[0], rows):
        piece = slice(first, first + rows)
        pieces = tuple(x[piece] if x.ndim == len(shape) and len(x) > 1 else x for x in inputs)
        _evaluate_piece(pieces, tuple(y[piece] for y in out), formula, first * row)


def _evaluate_piece(inputs: tuple[Array, ...], out: tuple[Array, ...], formula: Formula, position: int) -> None:
    values: list[Any] = []
    for step in formula.steps:
        if step.op == "input":
            value = inputs[step.detail]
        elif step.op == "constant":
            value = step.value
        elif step.op == "iota":
            value = np.arange(position, position + out[0].size).reshape(out[0].shape)
        else:
            value = ROWS[step.op].numpy(*(values[argument] for argument in step.arguments))
        values.append(widen(np.asarray(value, ELEMENTS[step.dtype].numpy)))
    results = [values[number] for number in formula.outputs]
    if len(out) > 1:  # a result may be a mere view of an input that an earlier output overwrites
        results = [result if result.base is None else result.copy() for result in results]
    for array, result in zip(out, results):
        array[...] = result
