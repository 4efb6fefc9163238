// softmax_rows: y[r, :] = exp(x[r, :] - max) / sum, or with LOG its logarithm.
// cross_entropy_rows: loss[r] = log(sum) - (x[r, label] - max), with the max and log(sum) that its gradient needs.
//
// Data      x, y: contiguous [rows, length] of T, both starting on 16 bytes. labels: int64.
// Config    T, LOG.
// Mapping   A RowGroup per row.
// Numerics  float32 inside for 16-bit types, rounded once. The order is fixed, so runs repeat exactly.
// Bound     Memory. A row is read again for each statistic, from cache if it fits there.
// Trap      A label out of range reads nothing; check_indices reports it.
//           Without the 4 in its launch bounds, the assembler spills in float64 to fit a fifth block.
#include "rows.cuh"
#include "config.cuh"

using Real = Wide<T>;

struct Statistics {
  Real peak, total;

  DEVICE Statistics(const RowGroup& group, const T* row, i64 length) {
    peak = group.reduce(row, length, -infinity(), Max(), [](Real v) { return v; });
    total = group.reduce(row, length, 0, Sum(), [&](Real v) { return exp(v - peak); });
  }
};

extern "C" __global__ void __launch_bounds__(256, 4) softmax_rows(const T* x, T* y, i64 rows, i64 length, u32 log_group) {
  const RowGroup group(log_group);
  x += group.row * length, y += group.row * length;
  if (group.row >= rows) length = 0;
  const Statistics row(group, x, length);
  const Real scale = LOG ? log(row.total) : 1 / row.total;
  group.walk(x, length, [&](i64 at, auto values) {
    UNROLL for (int i = 0; i < lanes_of(values); i++)
      values[i] = LOG ? values[i] - row.peak - scale : exp(values[i] - row.peak) * scale;
    store_vector(y + at, values);
  });
}

extern "C" __global__ void __launch_bounds__(256, 4) cross_entropy_rows(
    const T* x, const i64* labels, T* loss, Real* peak, Real* log_total, i64 rows, i64 length, u32 log_group) {
  const RowGroup group(log_group);
  x += group.row * length;
  const Statistics row(group, x, group.row < rows ? length : 0);
  if (group.member || group.row >= rows) return;
  const i64 label = labels[group.row];
  const Real chosen = u64(label) < length ? widen(x[label]) : row.peak;
  peak[group.row] = row.peak;
  log_total[group.row] = log(row.total);
  loss[group.row] = narrow<T>(log(row.total) - (chosen - row.peak));
}
