// gemm_plain: out = a b without tensor cores, for float64, integers, and float32 with TF32 switched off.
//
// Data      a, b: sources of T, either major. With Patches as `a` it is a convolution.
// Config    That of ports.cuh; WHOLE_VECTORS, T, A (the source type), TILE_M and TILE_N (both 64), A_K_MAJOR, B_K_MAJOR.
// Mapping   One block of 256 threads per tile, 4 x 4 results a thread, 16 of K a step.
// Numerics  Sums in T, in order of K.
// Bound     Shared-memory loads and the CUDA cores.
#include "gemm/sources.cuh"
#include "config.cuh"
#include "gemm/tiles.cuh"

constexpr int THREADS = 256, SIDE = 64, TILE_K = 16, SHARE = 4;
static_assert(TILE_M == SIDE && TILE_N == SIDE);

using Panel = T[TILE_K][SIDE + 1];  // the spare column keeps a K-major fill off a single bank

template <bool KMajor, typename Source> DEVICE void fill(Panel& panel, const Source& source, u32 batch, u32 mn, u32 k) {
  constexpr int COLUMNS = KMajor ? TILE_K : SIDE;
  UNROLL for (int pass = 0; pass < SIDE * TILE_K / THREADS; pass++) {
    const u32 row = (threadIdx.x + pass * THREADS) / COLUMNS, column = threadIdx.x % COLUMNS;
    const Run<T> run = source.run(batch, (KMajor ? mn : k) + row, (KMajor ? k : mn) + column);
    (KMajor ? panel[column][row] : panel[row][column]) = run.length ? *run.first : T(0);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) gemm_plain(A a, Matrix<T> b, Output out, Schedule schedule) {
  __shared__ Panel a_panel, b_panel;
  const Tile tile = schedule.tile<SIDE, SIDE>(blockIdx.x);
  const u32 y = threadIdx.x / 16, x = threadIdx.x % 16;

  T d[SHARE][SHARE] = {};
  for (u32 step = tile.first_step; step < tile.first_step + tile.steps; step++) {
    fill<A_K_MAJOR>(a_panel, a, tile.batch, tile.row, step * TILE_K);
    fill<B_K_MAJOR>(b_panel, b, tile.batch, tile.column, step * TILE_K);
    __syncthreads();
    _Pragma("unroll 4") for (int k = 0; k < TILE_K; k++)
      UNROLL for (int i = 0; i < SHARE; i++)
        UNROLL for (int j = 0; j < SHARE; j++) d[i][j] += a_panel[k][y + 16 * i] * b_panel[k][x + 16 * j];
    __syncthreads();
  }

  UNROLL for (int i = 0; i < SHARE; i++)
    UNROLL for (int j = 0; j < SHARE; j++)
      out.store(tile.slab, tile.row + y + 16 * i, tile.column + x + 16 * j, Vector<T, 1>{{d[i][j]}});
}
