// reduce_rows, reduce_columns: out[o, s, i] = Op over part s of x[o, :, i], divided by `divisor`.
//
// Data      x: contiguous [outer, length, inner] of T. out: contiguous [outer, splits, inner] of OUT.
// Requires  Rows: inner is 1. Columns: inner and both addresses are multiples of WIDTH.
// Config    T, OUT, Op, WIDTH.
// Mapping   Rows: a RowGroup per part. Columns: a block is `across` threads wide, and its rows of threads take turns
//           down the part.
// Numerics  16-bit floats add in float32. The order is fixed, so runs repeat exactly.
// Bound     Memory: x is read once.
#include "rows.cuh"
#include "config.cuh"

using Total = Wide<T>;

struct Parts {
  i64 count, splits, length, part_length;
  Total identity, divisor;

  // Where a part starts, in rows of `inner`, and how many it has.
  DEVICE i64 first(i64 part) const { return part / splits * length + part % splits * part_length; }
  DEVICE i64 size(i64 part) const { return part < count ? min(part_length, length - part % splits * part_length) : 0; }

  template <typename Value> DEVICE Value finish(Value total) const {
    if constexpr (is_float<Value>) return total / divisor;
    else return total;
  }
};

extern "C" __global__ void __launch_bounds__(256) reduce_rows(const T* x, OUT* out, Parts parts, u32 log_group) {
  const RowGroup group(log_group);
  const Total total =
      group.reduce(x + parts.first(group.row), parts.size(group.row), parts.identity, Op(), [](Total v) { return v; });
  if (group.member == 0 && group.row < parts.count) out[group.row] = narrow<OUT>(parts.finish(total));
}

extern "C" __global__ void __launch_bounds__(256)
    reduce_columns(const T* x, OUT* out, Parts parts, i64 inner, u32 across, u32 blocks_across) {
  __shared__ Total found[WIDTH][256];
  const u32 down = blockDim.x / across, turn = threadIdx.x / across;
  const i64 part = blockIdx.x / blocks_across;
  const i64 column = (i64(blockIdx.x % blocks_across) * across + threadIdx.x % across) * WIDTH;
  const i64 rows = column < inner ? parts.size(part) : 0;
  x += parts.first(part) * inner + column;

  Vector<Total, WIDTH> total;
  UNROLL for (int i = 0; i < WIDTH; i++) total[i] = parts.identity;
  for (i64 row = turn; row < rows; row += down) {
    const auto values = load_vector<WIDTH>(x + row * inner);
    UNROLL for (int i = 0; i < WIDTH; i++) total[i] = Op()(total[i], values[i]);
  }
  for (u32 half = down / 2; half; half /= 2) {
    if (turn >= half && turn < 2 * half) UNROLL for (int i = 0; i < WIDTH; i++) found[i][threadIdx.x] = total[i];
    __syncthreads();
    if (turn < half) UNROLL for (int i = 0; i < WIDTH; i++) total[i] = Op()(total[i], found[i][threadIdx.x + half * across]);
  }
  if (turn || column >= inner) return;
  UNROLL for (int i = 0; i < WIDTH; i++) total[i] = parts.finish(total[i]);
  store_vector(out + part * inner + column, total);
}
