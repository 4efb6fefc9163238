"""The plan for philox.cu."""

import numpy as np

from .. import elementwise
from ..launch import Pointer, write
from ..operand import Operand, ceil_div
from ..plan import Plan, with_twin
from ..programs import CudaProgram
from . import cpu

_THREADS = 256


@with_twin(cpu.random_bits)
def random_bits(plan: Plan, state: Operand, *, out: Operand) -> None:
    """`state` is two int64: the seed and the number of the draw. `out` is contiguous uint32."""
    arguments = Pointer(elementwise.contiguous(plan, state)), write(out), np.int64(out.size)
    plan.launch(CudaProgram("random/philox.cu", "random_bits"), ceil_div(out.size, 4 * _THREADS), _THREADS, *arguments)
