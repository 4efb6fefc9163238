// What every GEMM kernel shares: which tile a block computes, and where the result goes.
#pragma once
#include "elementwise/ports.cuh"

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

// Sums leave through a formula over [slabs, rows, columns], as its input 0. With no epilogue it only rounds them.
struct Output {
  u32 rows, columns;
  Formula formula;

  template <typename Sums> DEVICE void store(u32 slab, u32 row, u32 column, const Sums& sums) const {
    if (row >= rows || column >= columns) return;
    const int lanes = WHOLE_VECTORS ? WIDTH : min(columns - column, u32(WIDTH));
    formula.evaluate({{slab, row, column}, (Index(slab) * rows + row) * columns + column, lanes}, sums);
  }

  // In the tensor cores' layout, where pair(i, j) belongs 8i rows below `row` and 8j columns right of `column`.
  // It goes column by column: row by row, the compiler keeps a whole row of biases in registers, and spills.
  template <int Down, int Across, typename Pair> DEVICE void store_pairs(u32 slab, u32 row, u32 column, Pair pair) const {
    UNROLL for (int j = 0; j < Across; j++)
      UNROLL for (int i = 0; i < Down; i++) store(slab, row + 8 * i, column + 8 * j, pair(i, j));
  }
};
