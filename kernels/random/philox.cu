// random_bits: out[4g .. 4g + 3] = philox(seed, draw, g).
//
// Data      state: {seed, draw}, read on the device so that each replay of a graph sees a new draw.
//           out: `count` words, starting on 16 bytes.
// Mapping   One thread per four words.
// Bound     Memory: 4 bytes per element.
#include "philox.cuh"

extern "C" __global__ void __launch_bounds__(256) random_bits(const u64* state, u32* out, i64 count) {
  const i64 group = i64(blockIdx.x) * blockDim.x + threadIdx.x, first = 4 * group;
  if (first >= count) return;
  const auto words = philox(state[0], state[1], group);
  if (first + 4 <= count) return store_vector(out + first, words);
  UNROLL for (int i = 0; i < 3; i++)
    if (first + i < count) out[first + i] = words[i];
}
