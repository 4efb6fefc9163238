// One warp's product on the tensor cores: d (16 x 8) += a (16 x 32 bytes) b (32 bytes x 8).
// With g = lane / 4 and q = lane % 4, d[i] is row g + 8 (i / 2), column 2q + i % 2.
#pragma once
#include "types.cuh"

#define MMA(form)                                                                              \
  asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"        \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

template <typename T> DEVICE void mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  if constexpr (same<T, bf16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  else if constexpr (same<T, f16>) MMA("m16n8k16.row.col.f32.f16.f16.f32");
  else MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}
#undef MMA

// The tensor cores would truncate, which biases every product towards zero.
DEVICE u32 round_to_tf32(u32 bits) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(__uint_as_float(bits)));
  return rounded;
}
