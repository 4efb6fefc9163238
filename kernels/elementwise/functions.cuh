// The functions in the elementwise table that CUDA lacks. Each agrees with NumPy, on zero divisors too.
#pragma once
#include "types.cuh"

template <typename T> DEVICE T magnitude(T x) {
  if constexpr (is_float<T>) return fabs(x);
  else return x > 0 ? x : -x;
}

template <typename T> DEVICE T sign(T x) { return x > 0 ? T(1) : x == 0 ? T(0) : x != x ? x : T(-1); }

// Never contracted with a later sum, so that fusing ops does not change a bit of their result.
template <typename T> DEVICE T product(T a, T b) {
  if constexpr (same<T, float>) return __fmul_rn(a, b);
  else if constexpr (same<T, double>) return __dmul_rn(a, b);
  else return a * b;
}

template <typename T> DEVICE T truncated_mod(T a, T b) {
  if constexpr (is_float<T>) return fmod(a, b);
  else return b == 0 || (b < 1 && b == T(-1)) ? 0 : a % b;
}

// Whether a truncating division rounded up.
template <typename T> DEVICE bool rounded_up(T remainder, T b) { return remainder != 0 && (remainder > 0) != (b > 0); }

template <typename T> DEVICE T floor_mod(T a, T b) {
  const T remainder = truncated_mod(a, b);
  return rounded_up(remainder, b) ? remainder + b : remainder;
}

template <typename T> DEVICE T floor_divide(T a, T b) {
  const T remainder = truncated_mod(a, b);
  if constexpr (is_float<T>) return b == 0 ? a / b : rint((a - remainder) / b) - rounded_up(remainder, b);
  else return b == 0 ? 0 : b < 1 && b == T(-1) ? -a : a / b - rounded_up(remainder, b);
}

template <typename T> DEVICE T power(T base, T exponent) {
  if constexpr (is_float<T>) return pow(base, exponent);
  else {
    const bool negative = exponent < 1 && exponent != 0;
    if (negative && magnitude(base) != 1) return 0;
    u64 result = 1, square = base;
    for (u64 left = negative ? exponent & 1 : exponent; left; left >>= 1, square *= square)
      if (left & 1) result *= square;
    return result;
  }
}
