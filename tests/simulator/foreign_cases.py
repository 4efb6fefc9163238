"""Each foreign kernel with its inputs and NumPy's answer. Triton compiles them here, with no GPU."""

import functools
import itertools
import re
from typing import NamedTuple

import foreign_gluon
import foreign_triton
import numpy as np
import triton
from simulator_support import BF16, Launch, gemm_problem
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from kernelflow.kernels.simulator import TensorMap

ELEMENTS = {BF16: "bf16", np.float16: "fp16", np.float32: "fp32"}
# How A and B are stored: n as they are, t transposed.
STORAGES = ["nn", "nt", "tn", "tt"]


class Case(NamedTuple):
    launch: Launch
    output: np.ndarray
    expected: np.ndarray
    tolerance: float = 0


def _element(array):
    return ELEMENTS[array.dtype.type]


def _launch(kernel, arch, grid, arguments, constants, **options):
    """`arguments` maps names to an array, an int, or an array with the type of its tensor map."""
    signature = {
        name: value[1] if isinstance(value, tuple) else "i32" if isinstance(value, int) else f"*{_element(value)}"
        for name, value in arguments.items()
    }
    multiples_of_16 = {
        (position,): [["tt.divisibility", 16]]
        for position, value in enumerate(arguments.values())
        if isinstance(value, np.ndarray) or (isinstance(value, int) and value % 16 == 0)
    }
    source_type = GluonASTSource if kernel.is_gluon() else ASTSource
    source = source_type(kernel, signature | dict.fromkeys(constants, "constexpr"), constants, multiples_of_16)
    compiled = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options | {"enable_fp_fusion": True})
    maps = iter(compiled.metadata.tensordesc_meta or [])
    args = []
    for value in arguments.values():
        if isinstance(value, tuple):
            args += _descriptor(value[0], next(maps))
        else:
            args.append(np.int32(value) if isinstance(value, int) else value)
    scratch_pointers = np.zeros(2, np.int64)
    ptx = compiled.asm["ptx"]
    threads = int(re.search(r"\.reqntid (\d+)", ptx)[1])
    return Launch(ptx, grid, threads, [*args, *scratch_pointers], compiled.metadata.shared)


def _descriptor(array, meta):
    """Triton passes the map, then the shape in 32 bits, then the strides in elements in 64 bits."""
    tensor_map = TensorMap(array, meta["block_size"], [0, 32, 64, 128][meta["swizzle"]])
    return [tensor_map, *np.int32(array.shape), *np.int64(array.strides) // array.itemsize]


def _stored(storage, a, b):
    return [x.T.copy() if letter == "t" else x for letter, x in zip(storage, (a, b))]


def _boxes(storage, m, n, k):
    return [box[::-1] if letter == "t" else box for letter, box in zip(storage, ([m, k], [k, n]))]


def _transposes(storage):
    return {"TA": storage[0] == "t", "TB": storage[1] == "t"}


def gemm(arch, feed, tile, storage="nn", dtype=BF16, shape=(144, 80, 208), warps=4):
    """A pipelined GEMM with ragged edges. `feed` is "pointers" or "tma"."""
    a, b, c, expected = gemm_problem(*shape, dtype, dtype)
    arrays = dict(zip("abc", [*_stored(storage, a, b), c]))
    if feed == "tma":
        boxes = [*_boxes(storage, *tile), list(tile[:2])]
        arguments = {name: (x, f"tensordesc<{_element(x)}{box}>") for (name, x), box in zip(arrays.items(), boxes)}
        kernel, arguments = foreign_triton.matmul_tma, arguments | {"K": shape[2]}
    else:
        kernel, arguments = foreign_triton.matmul, arrays | dict(zip("MNK", shape))
    grid = [-(-size // side) for size, side in zip(shape[:2], tile)]
    constants = dict(zip(["BM", "BN", "BK"], tile)) | _transposes(storage)
    return Case(_launch(kernel, arch, grid, arguments, constants, num_warps=warps, num_stages=3), c, expected)


def attention(arch):
    q, k, v = np.random.default_rng(0).standard_normal((3, 192, 64)).astype(BF16)
    out = np.empty((192, 64), np.float32)
    arguments, constants = {"q": q, "k": k, "v": v, "out": out, "length": 192}, {"BM": 64, "BN": 64, "D": 64}
    launch = _launch(foreign_triton.attention, arch, 3, arguments, constants, num_warps=4, num_stages=2)
    weights = np.exp(q.astype(float) @ k.astype(float).T / 8)
    # The kernel rounds its weights to bf16.
    return Case(launch, out, weights / weights.sum(1, keepdims=True) @ v.astype(float), tolerance=3e-3)


def overhanging_box():
    source, out = np.random.default_rng(0).integers(1, 99, (4, 9, 56)).astype(BF16), np.empty((4, 8, 64), BF16)
    arguments = {"source": (source, "tensordesc<bf16[4,8,64]>"), "out": out}
    launch = _launch(foreign_triton.copy_box, 90, 1, arguments, {})
    return Case(launch, out, np.pad(source[1:, 3:, 16:], [(0, 1), (0, 2), (0, 24)]))


def unswizzled(storage):
    a, b, c, expected = gemm_problem(64, 64, 64)
    arguments = dict(zip("abc", [*_stored(storage, a, b), c]))
    return Case(_launch(foreign_gluon.unswizzled_tile, 90, 1, arguments, _transposes(storage)), c, expected)


def ring(m, n, dtype, storage, consumers=1):
    """Batch 1 of 3, over five steps of K of which the last is ragged."""
    a, b, c, expected = gemm_problem(m, n, 280, dtype)
    c, expected = np.stack([c] * consumers), np.stack([expected] * consumers)
    arguments = {
        name: (np.stack([x + 1, x, x - 1]).astype(dtype), foreign_gluon.swizzled_descriptor(_element(x), [1, *box]))
        for name, x, box in zip("ab", _stored(storage, a, b), _boxes(storage, m, n, 64))
    }
    arguments |= {"c": c, "batch": 1, "steps": 5}
    constants = {"M": m, "N": n} | _transposes(storage)
    kernel = foreign_gluon.ring if consumers == 1 else foreign_gluon.shared_ring
    return Case(_launch(kernel, 90, 1, arguments, constants, num_warps=m // 16), c, expected)


def _table():
    """Each case's name, the function that builds it, and that function's arguments."""
    for storage in STORAGES:
        yield f"unswizzled-{storage}", unswizzled, storage
        yield f"sm80-bf16-{storage}", gemm, 80, "pointers", (64, 64, 32), storage
    for arch, dtype in itertools.product([80, 90], [np.float16, np.float32]):
        yield f"sm{arch}-{ELEMENTS[dtype]}-nt", gemm, arch, "pointers", (64, 64, 32), "nt", dtype
    for feed, side, storage in itertools.product(["pointers", "tma"], [64, 32, 16], STORAGES):
        yield f"sm90-{feed}-swizzle{2 * side}-{storage}", gemm, 90, feed, (64, side, side), storage
    for feed, storage in itertools.product(["pointers", "tma"], ["nn", "tt"]):
        yield f"sm90-{feed}-two_warpgroups-{storage}", gemm, 90, feed, (128, 256, 64), storage, BF16, (144, 272, 336), 8
    for (m, n), dtype, storage in itertools.product([(64, 64), (128, 128), (128, 256)], [BF16, np.float16], STORAGES):
        yield f"ring-{m}x{n}-{ELEMENTS[dtype]}-{storage}", ring, m, n, dtype, storage
    yield "sm80-attention", attention, 80
    yield "sm90-attention", attention, 90
    yield "ring-two_consumers", ring, 64, 64, BF16, "nn", 2
    yield "overhanging_box", overhanging_box


CASES = {name: functools.cache(functools.partial(*recipe)) for name, *recipe in _table()}
