"""Random C++ expressions: g++ on the host against NVRTC and the simulator, bit for bit."""

import ctypes
import random
import subprocess

import numpy as np
import pytest
from simulator_support import compile_cuda

from kernelflow.kernels.simulator import run

COUNT, THREADS = 100, 256
# X and Y are of the unsigned type T, and S is its signed twin. No value makes any of these undefined.
TEMPLATES = [
    *("X + Y", "X - Y", "X * Y", "X & Y", "X | Y", "X ^ ~Y"),
    *("X / (Y | 1)", "X % (Y | 1)", "X / 7", "(S)X / 10", "(S)X % ((S)(Y >> 2) + 1)", "(unsigned short)X / 3"),
    *("X << (Y & 31)", "X >> (Y & 31)", "(S)X >> (Y & 31)", "X >> 5 & 0x3ff", "X << 9 | X >> 23"),
    *("(S)X < (S)Y ? X : Y", "X > Y ? X : Y", "X <= Y", "(float)X < (float)(S)Y"),
    *("(signed char)X", "(short)X", "(unsigned short)X", "(X & 0xff) << 8 | Y >> 24"),
    *("(long long)(int)X * (int)Y >> 20", "(S)((float)(S)X * 0.37f)", "(T)((double)X / 3)"),
    "(int)((float)(short)X / 3.f + (float)(short)Y)",
]


def expression(rng, depth):
    if depth == 0:
        return rng.choice("abc")
    x, y = expression(rng, depth - 1), expression(rng, depth - 1)
    return "((T)(" + rng.choice(TEMPLATES).replace("X", x).replace("Y", y) + "))"


def operands(dtype, seed):
    rng, top = np.random.default_rng(seed), np.iinfo(dtype).max
    values = rng.integers(0, top, (THREADS, 3), dtype)
    values[:64] = rng.choice(np.array([0, 1, 2, 31, 32, top, top // 2, top // 2 + 1], dtype), (64, 3))
    return values


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("c_type, dtype", [("int", np.uint32), ("long long", np.uint64)])
def test_against_the_host_compiler(c_type, dtype, seed, tmp_path):
    rng = random.Random(seed)
    head = f'typedef unsigned {c_type} T; typedef {c_type} S; extern "C"'
    body = "T a = x[3 * t], b = x[3 * t + 1], c = x[3 * t + 2];"
    body += "".join(f"y[t * {COUNT} + {i}] = {expression(rng, 2)};\n" for i in range(COUNT))
    x = operands(dtype, seed)
    expected, simulated = np.zeros((2, THREADS, COUNT), dtype)

    source = f"{head} void f(const T* x, T* y) {{ for (int t = 0; t < {THREADS}; t++) {{ {body} }} }}"
    library = str(tmp_path / "host.so")
    subprocess.run(["g++", "-w", "-shared", "-fPIC", "-xc++", "-", "-o", library], input=source, text=True, check=True)
    ctypes.CDLL(library).f(x.ctypes, expected.ctypes)

    ptx = compile_cuda(f"{head} __global__ void k(const T* x, T* y) {{ int t = threadIdx.x; {body} }}", "-fmad=false")
    run(ptx, 1, THREADS, [x, simulated])
    np.testing.assert_array_equal(simulated, expected)
