// Where a main loop finds its operands. A source is a matrix whose rows are contiguous in runs of 16 bytes.
// It is K-major if its rows run along K; otherwise they run along M or N.
#pragma once
#include "index.cuh"

template <typename T> struct Run {
  const T* first;  // a valid address even when the run is empty
  int length;      // elements that exist from there on; the rest count as zeros
};

template <typename T> struct Matrix {
  const T* data;
  i64 batch_stride, row_stride;
  u32 rows, columns;

  DEVICE Run<T> run(u32 batch, u32 row, u32 column) const {
    const bool inside = row < rows && column < columns;
    return {data + (inside ? batch * batch_stride + row * row_stride + column : 0), inside ? int(columns - column) : 0};
  }
};

// The matrix that makes a convolution a product, read straight from NHWC images. It has a row for each position
// (image, y, x) and a column for each (tap y, tap x, channel). Channels are a multiple of 16 bytes.
// With Spread, the images count as having `gap - 1` zeros between their pixels, as a strided pass's gradient does.
template <typename T, bool Spread> struct Patches {
  struct Axis {
    Divisor positions, gap;
    int pixels, stride, dilation, padding;

    // The pixel under this tap, or a number that is no pixel's.
    DEVICE u32 pixel(u32 position, u32 tap) const {
      u32 at = int(position) * stride - padding + int(tap) * dilation;
      if (Spread && (int(at) < 0 || gap.split(at))) return ~0u;
      return at;
    }
  };

  const T* data;
  u32 rows, columns;
  Divisor channels, taps_across;
  Axis down, across;

  DEVICE Run<T> run(u32, u32 row, u32 column) const {
    u32 image = row, tap_y = column;
    const u32 position_x = across.positions.split(image), position_y = down.positions.split(image);
    const u32 channel = channels.split(tap_y), tap_x = taps_across.split(tap_y);
    const u32 y = down.pixel(position_y, tap_y), x = across.pixel(position_x, tap_x);
    const bool inside = row < rows && column < columns && y < down.pixels && x < across.pixels;
    const u32 pixel = (image * down.pixels + y) * across.pixels + x;
    return {data + (inside ? u64(pixel) * channels.value + channel : 0), inside ? 16 : 0};
  }
};
