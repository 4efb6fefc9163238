"""Plans for softmax.cu."""

import numpy as np

from .. import elementwise
from ..dtypes import ELEMENTS
from ..launch import Field, Pointer, write
from ..operand import Operand
from ..plan import Plan, with_twin
from ..programs import configured
from ..reduce import row_groups
from . import cpu


@with_twin(cpu.softmax)
def softmax(plan: Plan, x: Operand, *, out: Operand, log: bool) -> None:
    _launch(plan, "softmax_rows", x, log, write(out))


@with_twin(cpu.cross_entropy)
def cross_entropy(plan: Plan, logits: Operand, labels: Operand, *, out: tuple[Operand, ...]) -> None:
    """`out` is the loss, then each row's maximum and the logarithm of its sum, in the type arithmetic is done in."""
    _launch(plan, "cross_entropy_rows", logits, False, Pointer(elementwise.contiguous(plan, labels)), *map(write, out))


def _launch(plan: Plan, kernel: str, x: Operand, log: bool, *pointers: Field) -> None:
    x = elementwise.aligned(plan, x)
    length = x.shape[-1]
    blocks, threads, log_group = row_groups(x.size // length, length, x.itemsize)
    program = configured("softmax/softmax.cu", kernel, T=ELEMENTS[x.dtype].cuda, LOG=log)
    plan.launch(
        program, blocks, threads, Pointer(x), *pointers, np.int64(x.size // length), np.int64(length), log_group
    )
