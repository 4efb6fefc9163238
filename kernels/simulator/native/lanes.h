// Sets of lanes, as 32-bit masks. The plain loops over all lanes are written so that they vectorise.
#pragma once
#include "scalar.h"

constexpr u32 ALL_LANES = ~0u;

INLINE int first_lane(u32 mask) {
  return __builtin_ctz(mask);
}

INLINE int lane_count(u32 mask) {
  return __builtin_popcount(mask);
}

INLINE bool has_lane(u32 mask, int lane) {
  return mask >> lane & 1;
}

// for (int lane : Lanes{mask})
struct Lanes {
  u32 mask;
  bool backwards = false;

  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  bool operator!=(Lanes other) const { return mask != other.mask; }
  int operator*() const { return backwards ? 31 - __builtin_clz(mask) : first_lane(mask); }
  void operator++() { mask = backwards ? mask ^ 1u << **this : mask & (mask - 1); }
};

template <class T>
static u32 lanes_equal(const T* values, T wanted) {
  u32 mask = 0;
#pragma omp simd reduction(| : mask)
  for (u32 lane = 0; lane < 32; lane++) mask |= u32(values[lane] == wanted) << lane;
  return mask;
}

static u32 lanes_true(const u32* predicate) {
  u32 mask = 0;
#pragma omp simd reduction(| : mask)
  for (u32 lane = 0; lane < 32; lane++) mask |= (predicate[lane] & 1) << lane;
  return mask;
}

template <class T>
static void fill_lanes(T* into, u32 mask, T value) {
#pragma omp simd
  for (u32 lane = 0; lane < 32; lane++) {
    T chosen = -T(mask >> lane & 1);
    into[lane] = (value & chosen) | (into[lane] & ~chosen);
  }
}

template <class T>
static void copy_lanes(T* into, u32 mask, const T* from) {
#pragma omp simd
  for (u32 lane = 0; lane < 32; lane++) {
    T chosen = -T(mask >> lane & 1);
    into[lane] = (from[lane] & chosen) | (into[lane] & ~chosen);
  }
}

// The least value among the lanes of `mask`, or ~0 if there are none.
static u32 least(const u32* values, u32 mask) {
  u32 result = ~0u;
#pragma omp simd reduction(min : result)
  for (u32 lane = 0; lane < 32; lane++) {
    u32 value = values[lane] | ((mask >> lane & 1) - 1);
    result = value < result ? value : result;
  }
  return result;
}
