// Philox4x32-10 (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3").
#pragma once
#include "vector.cuh"

// Four random words. The counter is (group, draw), and the key is the seed.
DEVICE Vector<u32, 4> philox(u64 seed, u64 draw, u64 group) {
  u32 a = group, b = group >> 32, c = draw, d = draw >> 32, low_key = seed, high_key = seed >> 32;
  UNROLL for (int turn = 0; turn < 10; turn++) {
    const u64 first = u64(a) * 0xD2511F53, second = u64(c) * 0xCD9E8D57;
    a = u32(second >> 32) ^ b ^ low_key, b = second;
    c = u32(first >> 32) ^ d ^ high_key, d = first;
    low_key += 0x9E3779B9, high_key += 0xBB67AE85;
  }
  return {{a, b, c, d}};
}
