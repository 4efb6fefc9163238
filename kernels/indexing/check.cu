// check_indices: sets the flag if any index is no whole number in [low, limit).
//
// Data      indices: `count` contiguous T. flag: {site, value}; the value is an int64, or a double for a float T.
// Mapping   One thread per index.
// Trap      The first failure wins, and the flag stays set until the host has reported it. An assert would be
//           simpler, but loses the context.
#include "types.cuh"
#include "config.cuh"

extern "C" __global__ void __launch_bounds__(256)
    check_indices(const T* indices, u64* flag, i64 count, i64 low, i64 limit, u64 site) {
  const i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at >= count) return;
  const Wide<T> value = widen(indices[at]);
  const i64 whole = value;
  const bool good = whole >= low && whole < limit && Wide<T>(whole) == value && (whole < 0) == (value < Wide<T>(0));
  if (!good && atomicCAS(flag, 0ull, site) == 0) flag[1] = is_float<T> ? __double_as_longlong(value) : whole;
}
