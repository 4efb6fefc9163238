"""Plans for the indexing kernels."""

import numpy as np

from .. import elementwise
from ..dtypes import ELEMENTS
from ..launch import Pointer, write
from ..operand import Operand, ceil_div
from ..plan import Plan, with_twin
from ..programs import NumbaProgram, configured
from . import cpu

_THREADS = 128
_FIRST_RUN = 64


@with_twin(cpu.check_indices)
def check_indices(plan: Plan, indices: Operand, *, out: tuple[()], low: int, limit: int, site: int) -> None:
    program = configured("indexing/check.cu", "check_indices", T=ELEMENTS[indices.dtype].cuda)
    pointers = Pointer(elementwise.contiguous(plan, indices)), write(plan.flag)
    numbers = map(np.int64, (indices.size, low, limit, site))
    plan.launch(program, ceil_div(indices.size, _THREADS), _THREADS, *pointers, *numbers)


@with_twin(cpu.gather)
def gather(plan: Plan, table: Operand, indices: Operand, *, out: Operand) -> None:
    """out[o, j, i] = table[o, indices[j], i], with int64 indices."""
    table, indices = elementwise.contiguous(plan, table), elementwise.contiguous(plan, indices)
    # Only bytes move, so each thread takes the widest word that divides every row.
    row_bytes = table.shape[2] * table.itemsize
    word = next(size for size in (8, 4, 2, 1) if row_bytes % size == table.offset * table.itemsize % size == 0)
    table, out = _as_words(table, word), _as_words(out, word)
    _launch(plan, "gather_rows", out.size, Pointer(table), Pointer(indices), write(out), table.shape[1], *out.shape[1:])


@with_twin(cpu.scatter_add)
def scatter_add(plan: Plan, updates: Operand, indices: Operand, *, out: Operand) -> None:
    """out[o, r, i] is the sum of updates[o, j, i] over every j with indices[j] == r."""
    (_, rows, inner), count, wide = out.shape, indices.size, ELEMENTS[out.dtype].wide
    updates, indices = elementwise.contiguous(plan, updates, wide), elementwise.contiguous(plan, indices)
    keys, run = plan.empty("int64", (count,)), _FIRST_RUN
    _launch(plan, "sort_runs", count, Pointer(indices), write(keys), rows, count, run)
    while run < count:
        merged = plan.empty("int64", (count,))
        _launch(plan, "merge_runs", count, Pointer(keys), write(merged), run)
        keys, run = merged, 2 * run
    starts = plan.empty("int64", (rows + 1,))
    _launch(plan, "find_starts", rows + 1, Pointer(keys), write(starts), count)

    totals = out if out.dtype == wide else plan.empty(wide, out.shape)  # Numba cannot convert 16-bit floats
    pointers = Pointer(updates), Pointer(keys), Pointer(starts), write(totals)
    _launch(plan, "add_segments", out.size, *pointers, ELEMENTS[wide].numpy.type(0), rows, count, inner)
    if totals is not out:
        elementwise.copy(plan, totals, out=out)


def _as_words(operand: Operand, word: int) -> Operand:
    words = Operand.dense(f"uint{8 * word}", (*operand.shape[:2], operand.shape[2] * operand.itemsize // word))
    return words._replace(buffer=operand.buffer, offset=operand.offset * operand.itemsize // word)


def _launch(plan: Plan, kernel: str, threads: int, *arguments: Pointer | np.generic | int) -> None:
    """The signature follows from the arguments, and each kernel takes its number of threads last."""
    fields = [np.int64(a) if isinstance(a, int) else a for a in (*arguments, threads)]
    signature = tuple(f"{a.operand.dtype}*" if isinstance(a, Pointer) else a.dtype.name for a in fields)
    program = NumbaProgram("indexing/numba_kernels.py", kernel, signature)
    plan.launch(program, ceil_div(threads, _THREADS), _THREADS, *fields)
