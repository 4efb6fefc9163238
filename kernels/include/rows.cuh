// A group of threads that shares one row: walking it, and combining what each thread found.
#pragma once
#include "vector.cuh"

struct Sum { template <typename T> DEVICE T operator()(T a, T b) const { return a + b; } };
struct Max { template <typename T> DEVICE T operator()(T a, T b) const { return maximum(a, b); } };
struct Min { template <typename T> DEVICE T operator()(T a, T b) const { return minimum(a, b); } };

template <typename T, int N> DEVICE constexpr int lanes_of(const Vector<T, N>&) { return N; }

struct RowGroup {
  u32 size, member;  // size is a power of two, up to the block's
  i64 row;

  DEVICE explicit RowGroup(u32 log_size)
      : size(1 << log_size), member(threadIdx.x & size - 1),
        row((i64(blockIdx.x) * blockDim.x + threadIdx.x) >> log_size) {}

  // Calls visit(position, vector) on this thread's share: 16 bytes at a time, but singly at unaligned ends.
  template <typename T, typename Visit> DEVICE void walk(const T* data, i64 length, Visit visit) const {
    constexpr int WIDTH = 16 / sizeof(T);
    const i64 head = min(length, i64(-u64(data) % 16 / sizeof(T))), body = (length - head) / WIDTH * WIDTH;
    for (i64 at = head + member * WIDTH; at < head + body; at += size * WIDTH) visit(at, load_vector<WIDTH>(data + at));
    _Pragma("unroll 1") for (i64 i = member; i < length - body; i += size) {
      const i64 at = i < head ? i : i + body;
      visit(at, load_vector<1>(data + at));
    }
  }

  // Gives every member the same result. Every thread of the block must call it, even one with no row.
  template <typename T, typename Op> DEVICE T combine(T value, Op op) const {
    for (u32 distance = 1; distance < min(size, 32u); distance *= 2)
      value = op(value, T(__shfl_xor_sync(~0u, value, distance)));
    if (size <= 32) return value;
    __shared__ T of_warp[32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    const T* mine = of_warp + (threadIdx.x - member) / 32;
    value = mine[0];
    for (u32 warp = 1; warp < size / 32; warp++) value = op(value, mine[warp]);
    __syncthreads();
    return value;
  }

  template <typename T, typename Op, typename Map>
  DEVICE Wide<T> reduce(const T* data, i64 length, Wide<T> identity, Op op, Map map) const {
    Wide<T> total = identity;
    walk(data, length, [&](i64, const auto& values) {
      Wide<T> part = map(values[0]);
      UNROLL for (int i = 1; i < lanes_of(values); i++) part = op(part, map(values[i]));
      total = op(total, part);
    });
    return combine(total, op);
  }
};
