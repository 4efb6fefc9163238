// reduce_rows, reduce_columns: out[o, s, i] = Op over part s of y[o, :, i], divided by `divisor`,
// where y is the last output of a formula. Its other outputs are stored whole.
//
// Data      Operands: [outer, length] for rows, and [outer, length, inner] for columns, with any strides.
//           out: contiguous [outer, splits, inner] of OUT.
// Config    That of ports.cuh; T (the type of y), OUT, Op, and the macro ROWS or COLUMNS.
// Mapping   Rows: a RowGroup per part. Columns: a block is `across` threads wide, and its rows of threads take turns
//           down the part.
// Numerics  16-bit floats add in float32. The order is fixed, so runs repeat exactly.
// Bound     Memory: each operand is read or written once.
#include "rows.cuh"
#include "config.cuh"
#include "elementwise/ports.cuh"

using Total = Wide<T>;

struct Parts {
  i64 count, splits, length, part_length;
  Total identity, divisor;

  DEVICE Index outer(Index part) const { return part / Index(splits); }
  DEVICE Index first(Index part) const { return part % Index(splits) * Index(part_length); }
  DEVICE Index end(Index part) const { return min(first(part) + part_length, length); }

  template <typename Value> DEVICE OUT finish(Value total) const {
    if constexpr (is_float<Value>) return narrow<OUT>(total / divisor);
    else return total;
  }
};

#ifdef ROWS
extern "C" __global__ void __launch_bounds__(256, 1) reduce_rows(Formula formula, OUT* out, Parts parts, u32 log_group) {
  const RowGroup group(log_group);
  const Index row = parts.outer(group.row), end = group.row < parts.count ? parts.end(group.row) : 0;
  Total total = parts.identity;
  for (Index at = parts.first(group.row) + group.member * WIDTH; at < end; at += group.size * WIDTH) {
    const Position position = {{row, at}, row * Index(parts.length) + at, int(min(end - at, Index(WIDTH)))};
    const auto values = formula.evaluate(position);
    UNROLL for (int i = 0; i < WIDTH; i++)
      if (i < position.lanes) total = Op()(total, values[i]);
  }
  total = group.combine(total, Op());
  if (group.member == 0 && group.row < parts.count) out[group.row] = parts.finish(total);
}
#endif

#ifdef COLUMNS
extern "C" __global__ void __launch_bounds__(256, 1)
    reduce_columns(Formula formula, OUT* out, Parts parts, i64 inner, u32 across, u32 blocks_across) {
  __shared__ Total found[WIDTH][256];
  const u32 down = blockDim.x / across, turn = threadIdx.x / across, part = blockIdx.x / blocks_across;
  const Index column = (Index(blockIdx.x % blocks_across) * across + threadIdx.x % across) * WIDTH;
  const Index outer = parts.outer(part), end = column < inner ? parts.end(part) : 0;
  const int lanes = min(inner - i64(column), i64(WIDTH));

  Vector<Total, WIDTH> total;
  UNROLL for (int i = 0; i < WIDTH; i++) total[i] = parts.identity;
  for (Index row = parts.first(part) + turn; row < end; row += down) {
    const auto values = formula.evaluate({{outer, row, column}, Index((outer * parts.length + row) * inner + column), lanes});
    UNROLL for (int i = 0; i < WIDTH; i++) total[i] = Op()(total[i], values[i]);
  }
  for (u32 half = down / 2; half; half /= 2) {
    if (turn >= half && turn < 2 * half) UNROLL for (int i = 0; i < WIDTH; i++) found[i][threadIdx.x] = total[i];
    __syncthreads();
    if (turn < half) UNROLL for (int i = 0; i < WIDTH; i++) total[i] = Op()(total[i], found[i][threadIdx.x + half * across]);
  }
  UNROLL for (int i = 0; i < WIDTH; i++)
    if (turn == 0 && i < lanes) out[part * inner + column + i] = parts.finish(total[i]);
}
#endif
