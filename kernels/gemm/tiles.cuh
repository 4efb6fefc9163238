// What every GEMM kernel shares: which tile a block computes, and where the result goes.
#pragma once
#include "vector.cuh"

struct Tile {
  u32 row, column, batch;
  u32 slab;               // which matrix of the output: a split has one for each batch
  u32 first_step, steps;  // along K
};

struct Schedule {
  u32 tiles, tiles_down, tiles_across, batches, steps, steps_per_split;

  // Tiles run down bands 8 high, so that those in flight together share their operands in L2.
  template <int Rows, int Columns> DEVICE Tile tile(u32 number) const {
    constexpr u32 BAND = 8;
    const u32 slab = number / (tiles_down * tiles_across), in_slab = number % (tiles_down * tiles_across);
    const u32 top = in_slab / (BAND * tiles_across) * BAND, in_band = in_slab - top * tiles_across;
    const u32 height = min(BAND, tiles_down - top), first_step = slab / batches * steps_per_split;
    return {(top + in_band % height) * Rows, in_band / height * Columns, slab % batches, slab,
            first_step, min(steps_per_split, steps - first_step)};
  }
};

// Contiguous [slabs, rows, columns], aligned to 16 bytes.
template <typename T> struct Output {
  T* data;
  u32 rows, columns;

  DEVICE T* at(u32 slab, u32 row, u32 column) const { return data + (i64(slab) * rows + row) * columns + column; }

  // Stores accumulators in the tensor cores' layout: pair(j) belongs 8j columns to the right of `column`.
  template <int Pairs, typename Pair> DEVICE void store_row(u32 slab, u32 row, u32 column, Pair pair) const {
    if (row >= rows) return;
    T* to = at(slab, row, column);
    const int room = int(columns - column);
    if (columns % 2 == 0) {
      UNROLL for (int j = 0; j < Pairs; j++)
        if (8 * j < room) store_vector(to + 8 * j, pair(j));
    } else {
      UNROLL for (int j = 0; j < 2 * Pairs; j++)
        if (j / 2 * 8 + j % 2 < room) to[j / 2 * 8 + j % 2] = narrow<T>(pair(j / 2)[j % 2]);
    }
  }
};
