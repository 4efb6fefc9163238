"""Plans for the GEMM kernels."""

import math

import numpy as np

from .. import elementwise
from ..dtypes import ELEMENTS
from ..elementwise.epilogue import Epilogue, ports_for
from ..elementwise.source import Ports
from ..operand import Operand
from ..plan import Plan, with_twin
from ..programs import configured
from ..reduce import reduce
from . import cpu
from .sources import Matrix, Patches
from .tiling import choose_kernel, choose_tiling

LONGEST_SIDE = 2**31 - 1024  # rows, columns and K are 32-bit in the kernels; offsets are 64-bit


@with_twin(cpu.matmul)
def matmul(plan: Plan, a: Operand, b: Operand, *, out: Operand, tf32: bool, epilogue: Epilogue | None = None) -> None:
    """[..., M, K] by [..., K, N], with equal leading axes and any strides. `out` is contiguous.

    A kernel that takes the epilogue stores its outputs, and leaves `out` alone.
    """
    *leading, m, k = a.shape
    batches, n = math.prod(leading), b.shape[-1]
    if not k:
        return elementwise.fill(plan, 0, out=out)
    a = elementwise.reshape(plan, a, (batches, m, k))
    b = elementwise.reshape(plan, b, (batches, k, n)).transposed((0, 2, 1))
    multiply(
        plan, Matrix.of(plan, a), Matrix.of(plan, b), k, elementwise.reshape(plan, out, (batches, m, n)), tf32, epilogue
    )


def multiply(
    plan: Plan, a: Matrix | Patches, b: Matrix, k: int, out: Operand, tf32: bool, epilogue: Epilogue | None = None
) -> None:
    """`out` is contiguous [batches, M, N]. Splits of K are added in a fixed order, by a second launch."""
    (batches, m, n), target, element = out.shape, plan.target, ELEMENTS[out.dtype]
    if max(m, n, k) > LONGEST_SIDE:
        raise ValueError(f"A product on a GPU takes sides up to {LONGEST_SIDE}, but got {m} x {k} x {n}. Split it up.")
    kernel = choose_kernel(out.dtype, target, tf32=tf32, by_tma=isinstance(a, Matrix))
    tiling = choose_tiling(kernel, out.dtype, batches, m, n, k, target)
    result = out if tiling.splits == 1 else plan.empty(element.wide, (tiling.splits * batches, m, n))
    ports = Ports(*ports_for(result, element.wide, epilogue if result is out else None), 1 if kernel == "plain" else 2)

    tile, tiles = tiling.tile, tiling.splits * batches * tiling.down * tiling.across
    output = np.uint32(m), np.uint32(n), ports.field
    schedule = tuple(map(np.uint32, (tiles, tiling.down, tiling.across, batches, tiling.steps, tiling.steps_per_split)))
    cost = {"shared_bytes": tile.shared_bytes, "flops": 2 * batches * m * n * k}
    config: dict[str, str | int] = {
        "T": element.cuda,
        "WHOLE_VECTORS": n % ports.width == 0,
        "TILE_M": tile.rows,
        "TILE_N": tile.columns,
        "A_K_MAJOR": a.k_major,
        "B_K_MAJOR": b.k_major,
    }
    if kernel == "wgmma":
        assert isinstance(a, Matrix)
        program = configured("gemm/hopper.cu", "gemm_wgmma", ports.config, **config, STAGES=tile.stages)
        blocks = min(tiles, target.multiprocessors * (target.shared_bytes // tile.shared_bytes))
        maps = a.tensor_map(tile.rows), b.tensor_map(tile.columns)
        batch_steps = np.uint32(a.batch_step), np.uint32(b.batch_step)
        plan.launch(program, blocks, 2 * tile.rows + 32, *maps, output, schedule, *batch_steps, **cost)
    elif kernel == "mma":
        config |= {"A": a.type, "STAGES": tile.stages, "WARPS_M": tile.warps[0], "WARPS_N": tile.warps[1]}
        program = configured("gemm/ampere.cu", "gemm_mma", ports.config, **config)
        plan.launch(program, tiles, 32 * math.prod(tile.warps), a.field, b.field, output, schedule, **cost)
    else:
        program = configured("gemm/plain.cu", "gemm_plain", ports.config, **config, A=a.type)
        plan.launch(program, tiles, 256, a.field, b.field, output, schedule, **cost)
    if result is not out:
        reduce(plan, elementwise.reshape(plan, result, (tiling.splits, out.size)), out=out, op="sum", axes=(0,))
