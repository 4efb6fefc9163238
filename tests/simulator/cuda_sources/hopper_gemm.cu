// gemm: C[M, N] (f32) = A[M, K] (bf16) @ B[K, N] (bf16), all row-major, for sm_90a.
//
// Data      Rank-3 tensor maps with one batch and the 128-byte swizzle. A's box is BM x 64 and B's is 64 x 64.
// Requires  N is even. GROUPS (1 or 2) and BN (64 or 128) are set by the compiler's command line.
// Mapping   Each of GROUPS warpgroups owns 64 x BN of C. One more warp feeds a ring of stages by TMA.
typedef unsigned u32;
typedef unsigned long long u64;
struct alignas(64) TensorMap {
  u64 opaque[16];
};
constexpr int BM = 64 * GROUPS, BK = 64, STAGES = 3, CONSUMER_WARPS = 4 * GROUPS;
constexpr u32 BOX_BYTES = 64 * BK * 2, A_BYTES = BM * BK * 2, STAGE_BYTES = A_BYTES + BK * BN * 2;

__device__ u32 shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

__device__ void init(u64* barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(count) : "memory");
}

__device__ void arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

__device__ void expect(u64* barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

__device__ void wait(u64* barrier, u32 parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
               ::"r"(shared_address(barrier)), "r"(parity) : "memory");
}

__device__ void tma_load(u32 to, const TensorMap* map, int column, int row, u64* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
      ::"r"(to), "l"(map), "r"(column), "r"(row), "r"(0), "r"(shared_address(barrier)) : "memory");
}

__device__ u64 descriptor(u32 address, u64 leading, u64 stride) {
  return (address & 0x3ffff) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | 1ull << 62;
}

template <int N>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(N) : "memory");
}

#define D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define D16(i) D4(i), D4(i + 4), D4(i + 8), D4(i + 12)
#define FIRST_32 \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
  "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NEXT_32 \
  "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
  "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// A is K-major, and B is N-major.
__device__ void wgmma(float (&d)[32], u64 a, u64 b, int accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %34, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {"
               FIRST_32 "}, %32, %33, p, 1, 1, 0, 1; }"
               : D16(0), D16(16) : "l"(a), "l"(b), "r"(accumulate));
}

__device__ void wgmma(float (&d)[64], u64 a, u64 b, int accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %66, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {"
               FIRST_32 "," NEXT_32 "}, %64, %65, p, 1, 1, 0, 1; }"
               : D16(0), D16(16), D16(32), D16(48) : "l"(a), "l"(b), "r"(accumulate));
}

// Stops the compiler from moving uses of the accumulators across a wgmma fence or wait.
__device__ void pin(float (&d)[BN / 2]) {
#pragma unroll
  for (float& value : d) asm volatile("" : "+f"(value)::"memory");
}

extern "C" __global__ void __launch_bounds__(32 * CONSUMER_WARPS + 32)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* c, int M, int N, int K) {
  extern __shared__ char dynamic[];  // STAGES * STAGE_BYTES + 1024
  __shared__ u64 full[STAGES], empty[STAGES];
  const u32 ring = (shared_address(dynamic) + 1023) & ~1023u;
  const int m0 = blockIdx.x * BM, n0 = blockIdx.y * BN, steps = (K + BK - 1) / BK;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (threadIdx.x == 0) {
    for (int s = 0; s < STAGES; s++) {
      init(full + s, 1);
      init(empty + s, CONSUMER_WARPS);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();

  if (warp == CONSUMER_WARPS) {
    for (int i = 0; lane == 0 && i < steps; i++) {
      const int s = i % STAGES;
      const u32 stage = ring + s * STAGE_BYTES;
      wait(empty + s, (i / STAGES & 1) ^ 1);
      expect(full + s, STAGE_BYTES);
      tma_load(stage, &a, i * BK, m0, full + s);
      for (int j = 0; j < BN / 64; j++) tma_load(stage + A_BYTES + j * BOX_BYTES, &b, n0 + 64 * j, i * BK, full + s);
    }
    return;
  }

  float d[BN / 2];
  for (int i = 0; i < steps; i++) {
    const int s = i % STAGES;
    const u32 stage = ring + s * STAGE_BYTES;
    wait(full + s, i / STAGES & 1);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < BK; k += 16) {
      wgmma(d, descriptor(stage + warp / 4 * BOX_BYTES + k * 2, 0, 1024),
            descriptor(stage + A_BYTES + k * 128, BOX_BYTES, 1024), i + k);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    wgmma_wait<1>();  // the previous step is done, so its stage can be refilled
    if (i > 0 && lane == 0) arrive(empty + (i - 1) % STAGES);
  }
  wgmma_wait<0>();
  pin(d);

#pragma unroll
  for (int i = 0; i < BN / 2; i += 2) {
    const int row = m0 + warp * 16 + lane / 4 + i / 2 % 2 * 8, column = n0 + i / 4 * 8 + lane % 4 * 2;
    if (row < M && column < N) *(float2*)(c + (size_t)row * N + column) = make_float2(d[i], d[i + 1]);
  }
}
