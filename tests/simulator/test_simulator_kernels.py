"""Whole kernels in CUDA C++ give the right answer, with no fault, in both thread orders."""

import numpy as np
import pytest
from simulator_support import compile_cuda, cuda_source, hopper_gemm

from kernelflow.kernels.simulator import run

pytestmark = pytest.mark.parametrize("reverse", [False, True], ids=["forward", "reverse"])


def test_vectorised_axpy(reverse):
    x, y = np.random.default_rng(0).standard_normal((2, 4000), np.float32)
    expected = (2.5 * x.astype(np.float64) + y).astype(np.float32)  # one rounding: the PTX has an fma
    ptx = compile_cuda(cuda_source("basic.cu"))
    counters = run(ptx, 3, 128, [np.float32(2.5), x, y, np.int32(1000)], name="axpy4", reverse=reverse)
    np.testing.assert_array_equal(y, expected)
    assert (counters.global_bytes_read, counters.global_bytes_written) == (2 * x.nbytes, y.nbytes)


def test_softmax(reverse):
    x = 5 * np.random.default_rng(0).standard_normal((7, 1001), np.float32)
    y, weights = np.empty_like(x), np.exp(x.astype(np.float64))
    run(compile_cuda(cuda_source("basic.cu")), 7, 256, [x, y, np.int32(1001)], name="softmax", reverse=reverse)
    np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True), rtol=5e-6)


@pytest.mark.parametrize("groups", [1, 2], ids=["160_threads", "288_threads"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (128, 128, 64), (136, 200, 456)], ids=str)
def test_warp_specialised_gemm(shape, groups, reverse):
    launch, c, expected = hopper_gemm(shape, groups)
    launch.run(reverse)
    np.testing.assert_array_equal(c, expected)


def test_gemm_counters(reverse):
    launch, c, _ = hopper_gemm((64, 64, 100 * 8), groups=1)
    counters = launch.run(reverse)
    padded_k = 13 * 64
    assert counters.wgmma_flops == 2 * 64 * 64 * padded_k
    assert counters.tma_bytes == 2 * 64 * padded_k * 2
    assert counters.global_bytes_read == 2 * 64 * 800 * 2
    assert counters.global_bytes_written == c.nbytes
