// Splitting a flat index into coordinates without a hardware division.
#pragma once
#include "types.cuh"

// Made by launch.divisor(). The dividend must be below 2^31.
struct Divisor {
  u32 value, multiplier, shift;
  DEVICE u32 quotient(u32 n) const { return (__umulhi(n, multiplier) + n) >> shift; }
  // Divides n in place, and returns the remainder.
  DEVICE u32 split(u32& n) const {
    const u32 whole = n;
    n = quotient(n);
    return whole - n * value;
  }
};

// The same for any dividend, at the cost of a real division.
struct LongDivisor {
  u64 value;
  DEVICE u64 split(u64& n) const {
    const u64 whole = n;
    n /= value;
    return whole - n * value;
  }
};

template <bool Long> using IndexType = typename Choose<Long, u64, u32>::Type;
template <bool Long> using SideType = typename Choose<Long, LongDivisor, Divisor>::Type;
