"""Products of small whole numbers are exact, so every kernel must give the float64 result, rounded once."""

import itertools

import numpy as np
import pytest
from kernel_support import as_if_small, gpu_launches
from numerics import assert_close, assert_exact, host, misaligned, normal, small_whole

import kernelflow as kf
from kernelflow.kernels.gemm.tiling import TILES, choose_tiling
from kernelflow.kernels.target import KNOWN_TARGETS

LAYOUTS = list(itertools.product([False, True], repeat=2))


def check(dtype, m, n, k, transposed=(False, False), batches=(), make=kf.constant):
    a, b = small_whole(*batches, m, k), small_whole(*batches, k, n, seed=1)
    stored = [make(x.swapaxes(-1, -2) if flip else x, dtype) for x, flip in zip((a, b), transposed)]
    product = kf.function(lambda a, b: kf.matmul(a, b, *transposed))
    assert_exact(kf.matmul(*stored, *transposed), a @ b)
    return product, stored


def tiles_used(product, stored):
    configs = [launch.program.config for launch in gpu_launches(product, *stored) if "gemm" in launch.program.name]
    return {tuple(int(config.split(f"TILE_{side} = ")[1].split(";")[0]) for side in "MN") for config in configs}


@pytest.mark.parametrize("transposed", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_every_layout_on_ragged_sizes(each_gpu, dtype, transposed):
    for m, n, k in [(1, 1, 1), (64, 64, 64), (65, 63, 130), (3, 200, 17), (136, 8, 328), (2, 2, 8)]:
        check(dtype, m, n, k, transposed)
    check(dtype, 33, 24, 72, transposed, batches=(3,))
    check(dtype, 40, 24, 16, transposed, make=misaligned)


@pytest.mark.parametrize("transposed", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_plain_kernel(gpu, dtype, transposed):
    make = lambda array, dtype: kf.constant(array.astype(dtype))
    for m, n, k in [(1, 1, 1), (65, 63, 50), (3, 130, 17)]:
        check(dtype, m, n, k, transposed, batches=(2,), make=make)


@pytest.mark.parametrize("transposed", [(False, False), (True, True)])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_every_tile_shape(each_gpu, dtype, transposed):
    with as_if_small(each_gpu):
        sizes = [(380, 500, 456), (250, 376, 136), (504, 63, 72), (40, 300, 392)]
        used = set().union(*(tiles_used(*check(dtype, m, n, k, transposed)) for m, n, k in sizes))
    kernel = "wgmma" if each_gpu.target.has_wgmma and dtype == "bfloat16" else "mma"
    assert used == {tile[:2] for tile in TILES[kernel]}


def test_more_tiles_than_one_band(each_gpu):
    with as_if_small(each_gpu):
        check("bfloat16", 64 * 11 + 5, 64 + 8, 8, batches=(2,))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_a_long_sum_is_split_and_repeats_exactly(each_gpu, dtype):
    product, stored = check(dtype, 20, 9, 5000, (True, False), batches=(2,))
    assert "reduce_columns" in [launch.program.name for launch in gpu_launches(product, *stored)]
    a, b = kf.constant(normal(2, 5000, 20), dtype), kf.constant(normal(2, 5000, 9), dtype)
    np.testing.assert_array_equal(host(product(a, b)), host(product(a, b)))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_views_are_read_in_place_or_repacked(each_gpu, dtype):
    a, b = small_whole(2, 40, 3, 32), small_whole(2, 64, 48)
    views = [
        lambda a, b: (a[:, :, 1], b[:, 8:40, 16:]),
        lambda a, b: (a[:, ::-1, 0, ::2], b[:, :16, ::3]),
        lambda a, b: (a[:1, :, 2], b[:, :32]),
        lambda a, b: (a[0, :, 0], b[:, 32:]),
        lambda a, b: (a[:, 3:4, 0, 5:6], b[:, 7:8, 1:]),
    ]
    for view in views:
        assert_exact(kf.matmul(*view(kf.constant(a, dtype), kf.constant(b, dtype))), np.matmul(*view(a, b)))
    ones = kf.broadcast_to(kf.constant(1.0, dtype), (5, 64))
    assert_exact(ones @ kf.constant(b[0], dtype), np.ones((5, 64)) @ b[0])


def test_an_aligned_transpose_costs_no_copy(each_gpu):
    a, b = kf.ones((64, 32), "bfloat16"), kf.ones((48, 64), "bfloat16")
    launches = gpu_launches(kf.function(lambda a, b: kf.transpose(a) @ kf.transpose(b)), a, b)
    assert [launch.program.name for launch in launches] == ["gemm_wgmma" if each_gpu.target.has_wgmma else "gemm_mma"]


def test_tf32_rounds_to_nearest_and_can_be_switched_off(gpu):
    a, b = kf.constant(normal(33, 70), "float32"), kf.constant(normal(70, 20), "float32")
    to_tf32 = lambda x: ((x.numpy().view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32).astype(np.float64)
    assert_close(a @ b, to_tf32(a) @ to_tf32(b), 2e-5)  # tensor cores may truncate their partial sums
    kf.config.experimental.enable_tensor_float_32_execution(False)
    assert_close(a @ b, host(a) @ host(b))


def test_a_nan_stays_in_its_own_row_and_column(each_gpu):
    a, b = small_whole(9, 21), small_whole(21, 11)
    a[4, 20] = b[20, 3] = np.nan
    assert_exact(kf.constant(a, "bfloat16") @ kf.constant(b, "bfloat16"), a @ b)


@pytest.mark.parametrize("target", KNOWN_TARGETS.values(), ids=KNOWN_TARGETS)
def test_tilings_cover_the_product_and_fit_the_card(target):
    rng = np.random.default_rng(0)
    for kernel in TILES.keys() - (set() if target.has_wgmma else {"wgmma"}):
        for batches, m, n, k in (2 ** rng.uniform(0, [3, 14, 14, 17], (300, 4))).astype(int).tolist():
            tiling = choose_tiling(kernel, "bfloat16", batches, m, n, k, target)
            assert tiling.down * tiling.tile.rows >= m and tiling.across * tiling.tile.columns >= n
            assert (tiling.splits - 1) * tiling.steps_per_split < tiling.steps <= tiling.splits * tiling.steps_per_split
            assert tiling.tile.shared_bytes <= target.shared_bytes
