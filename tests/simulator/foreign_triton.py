"""Kernels for Triton to compile. Their PTX owes nothing to the simulator, which makes it an oracle."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr):
    """c = a @ b through pointers. TA and TB say that an operand is stored transposed."""
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        ka = k + tl.arange(0, BK)[None, :]
        kb = k + tl.arange(0, BK)[:, None]
        x = tl.load(a + (ka * M + m if TA else m * K + ka), (m < M) & (ka < K), 0.0)
        y = tl.load(b + (n * K + kb if TB else kb * N + n), (n < N) & (kb < K), 0.0)
        total = tl.dot(x, y, total)
    tl.store(c + m * N + n, total.to(c.dtype.element_ty), (m < M) & (n < N))


@triton.jit
def matmul_tma(a, b, c, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr):
    """c = a @ b through tensor maps."""
    m = tl.program_id(0) * BM
    n = tl.program_id(1) * BN
    total = tl.zeros((BM, BN), tl.float32)
    for i in range(tl.cdiv(K, BK)):
        k = i * BK
        x = a.load([k, m]).T if TA else a.load([m, k])
        y = b.load([n, k]).T if TB else b.load([k, n])
        total = tl.dot(x, y, total)
    c.store([m, n], total.to(c.dtype))


@triton.jit
def attention(q, k, v, out, length, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    """Online-softmax attention. The second product takes its A operand from registers."""
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    d = tl.arange(0, D)[None, :]
    queries = tl.load(q + m * D + d)
    top = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    mixed = tl.zeros((BM, D), tl.float32)
    for n in range(0, length, BN):
        at = (n + tl.arange(0, BN)[:, None]) * D + d
        scores = tl.dot(queries, tl.load(k + at).T) * (D**-0.5)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights = tl.exp(scores - new_top[:, None])
        fade = tl.exp(top - new_top)
        total = total * fade + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(tl.bfloat16), tl.load(v + at), mixed * fade[:, None])
        top = new_top
    tl.store(out + m * D + d, mixed / total[:, None])


@triton.jit
def copy_box(source, out):
    """One 4 x 8 x 64 box that starts at (1, 3, 16), read back with ordinary loads."""
    at = tl.arange(0, 4)[:, None, None] * 512 + tl.arange(0, 8)[None, :, None] * 64 + tl.arange(0, 64)[None, None, :]
    tl.store(out + at, source.load([1, 3, 16]))
