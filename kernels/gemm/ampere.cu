// gemm_mma: out = a b on mma.sync, for sm_80 and later. With Patches as `a` it is a convolution.
//
// Data      a, b: sources of bfloat16, float16, or float32 that is rounded to TF32; either major.
// Config    That of ports.cuh; WHOLE_VECTORS, T, A (the source type), TILE_M, TILE_N, WARPS_M, WARPS_N, STAGES, A_K_MAJOR, B_K_MAJOR.
// Mapping   One block per tile. cp.async keeps STAGES - 1 steps in flight; a step is 128 bytes of K.
// Numerics  float32 sums in a fixed order, rounded once.
// Bound     Tensor cores.
// Trap      Every step commits a group of copies, even an empty one, so that wait_copies counts steps.
#include "gemm/sources.cuh"
#include "mma.cuh"
#include "shared.cuh"
#include "config.cuh"
#include "gemm/tiles.cuh"

constexpr int THREADS = 32 * WARPS_M * WARPS_N, CHUNK = 16 / sizeof(T), TILE_K = 8 * CHUNK;
constexpr int WARP_M = TILE_M / WARPS_M, WARP_N = TILE_N / WARPS_N;
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = A_BYTES + TILE_N * 128;

// One step of an operand in shared memory, as the source has it, cut into boxes whose rows are 128 bytes.
template <bool KMajor, int Side> struct Panel {
  static constexpr int ROWS = KMajor ? Side : TILE_K, CHUNKS = Side * 8 / ROWS;
  static constexpr bool BY_WORDS = !KMajor && sizeof(T) == 4;  // ldmatrix cannot transpose 32-bit elements
  u32 base;

  // Either swizzle spreads what one fragment load touches over all the banks.
  DEVICE u32 address(u32 row, u32 chunk) const {
    return base + (chunk / 8 * ROWS + row) * 128 + (chunk % 8 ^ (BY_WORDS ? row % 4 * 2 : row % 8)) * 16;
  }

  template <typename Source> DEVICE void fill(const Source& source, u32 batch, u32 mn, u32 k) const {
    const u32 chunk = threadIdx.x % CHUNKS;
    UNROLL for (int pass = 0; pass < ROWS * CHUNKS / THREADS; pass++) {
      const u32 row = threadIdx.x / CHUNKS + pass * (THREADS / CHUNKS);
      const Run<T> run = source.run(batch, (KMajor ? mn : k) + row, (KMajor ? k : mn) + chunk * CHUNK);
      copy_async(address(row, chunk), run.first, min(run.length, CHUNK) * sizeof(T));
    }
  }

  // 16 of M or N from `mn`, by 32 bytes of K, in quarters. As A wants them, they go down M first; as B, along K.
  template <bool IsB> DEVICE void load(u32 (&fragment)[4], u32 mn, int slice) const {
    const u32 lane = threadIdx.x % 32;
    const auto mn_of = [&](u32 quarter) { return mn + 8 * (IsB ? quarter / 2 : quarter % 2); };
    const auto k_chunk_of = [&](u32 quarter) { return 2 * slice + (IsB ? quarter % 2 : quarter / 2); };
    if constexpr (KMajor) load_matrices<false>(fragment, address(mn_of(lane / 8) + lane % 8, k_chunk_of(lane / 8)));
    else if constexpr (!BY_WORDS) load_matrices<true>(fragment, address(8 * k_chunk_of(lane / 8) + lane % 8, mn_of(lane / 8) / 8));
    else UNROLL for (int i = 0; i < 4; i++)
      fragment[i] = load_word(address(4 * k_chunk_of(i) + lane % 4, mn_of(i) / 4 + lane / 16) + lane / 4 % 4 * 4);
    if constexpr (sizeof(T) == 4) UNROLL for (int i = 0; i < 4; i++) fragment[i] = round_to_tf32(fragment[i]);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm_mma(A a, Matrix<T> b, Output out, Schedule schedule) {
  const Tile tile = schedule.tile<TILE_M, TILE_N>(blockIdx.x);
  const u32 ring = tile_memory(), warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const u32 warp_row = warp / WARPS_N * WARP_M, warp_column = warp % WARPS_N * WARP_N;
  const auto a_panel = [&](u32 step) { return Panel<A_K_MAJOR, TILE_M>{ring + step % STAGES * STAGE_BYTES}; };
  const auto b_panel = [&](u32 step) { return Panel<B_K_MAJOR, TILE_N>{a_panel(step).base + A_BYTES}; };

  float d[WARP_M / 16][WARP_N / 8][4] = {};
  _Pragma("unroll 1") for (int step = 1 - STAGES; step < int(tile.steps); step++) {
    if (step >= 0) {
      wait_copies<STAGES - 2>();
      __syncthreads();  // this step has landed, and no warp still reads the stage that is filled next
    }
    if (const u32 ahead = step + STAGES - 1; ahead < tile.steps) {
      a_panel(ahead).fill(a, tile.batch, tile.row, (tile.first_step + ahead) * TILE_K);
      b_panel(ahead).fill(b, tile.batch, tile.column, (tile.first_step + ahead) * TILE_K);
    }
    commit_copies();
    if (step < 0) continue;

    UNROLL for (int slice = 0; slice < 4; slice++) {
      u32 a_part[WARP_M / 16][4], b_part[WARP_N / 16][4];
      UNROLL for (int i = 0; i < WARP_M / 16; i++) a_panel(step).load<false>(a_part[i], warp_row + 16 * i, slice);
      UNROLL for (int j = 0; j < WARP_N / 16; j++) b_panel(step).load<true>(b_part[j], warp_column + 16 * j, slice);
      UNROLL for (int i = 0; i < WARP_M / 16; i++)
        UNROLL for (int j = 0; j < WARP_N / 8; j++)
          mma<T>(d[i][j], a_part[i], b_part[j / 2][j % 2 * 2], b_part[j / 2][j % 2 * 2 + 1]);
    }
  }

  out.store_pairs<WARP_M / 8, WARP_N / 8>(
      tile.slab, tile.row + warp_row + lane / 4, tile.column + warp_column + lane % 4 * 2,
      [&](int i, int j) { return Vector<float, 2>{{d[i / 2][j][i % 2 * 2], d[i / 2][j][i % 2 * 2 + 1]}}; });
}
