"""Wrong kernels that the simulator accepts, as docs/simulator.md says. One that it learns to catch becomes a fault."""

import numpy as np
import pytest
from simulator_support import compile_cuda, hopper_gemm

from kernelflow.kernels.simulator import run

# Each body, and what it leaves in x[0].
WRONG = {
    "race in global memory": ("*x += 1;", 2),
    "no fence before a flag": (
        "volatile int* flag = x + 2; if (t == 0) { x[1] = 7; *flag = 1; } else if (t == 32 && *flag) *x = x[1];",
        7,
    ),
    "atomic racing a shared store": (
        "__shared__ int s; if (t == 0) s = 0; atomicAdd(&s, 1); __syncthreads(); *x = s;",
        64,
    ),
    "overrun into the next shared array": (
        "__shared__ volatile int a[64], b[64]; a[t + x[3]] = 5; __syncthreads(); *x = b[0];",
        5,
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_accepted(name):
    body, expected = WRONG[name]
    x = np.int32([0, 0, 0, 1])
    run(compile_cuda(f"__global__ void k(int* x) {{ int t = threadIdx.x; {body} }}"), 1, 64, [x])
    assert x[0] == expected


def test_only_the_first_wgmma_fence_is_required():
    fence = 'asm volatile("wgmma.fence'
    launch, c, expected = hopper_gemm(edit=(fence, f"if (i == 0) {fence}"))
    launch.run()
    np.testing.assert_array_equal(c, expected)
