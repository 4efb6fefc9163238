// max_pool: each window's largest value, and the number of the first tap that holds it.
// blend:    each window's mean over the taps inside the image; or, given `taps`, the value under that tap.
// spread:   the transpose of blend: each pixel collects from the windows that cover it.
//
// Data      Contiguous NHWC. Channels and addresses are multiples of WIDTH.
// Config    T, Tap, WIDTH, LONG (there are 2^31 threads or more).
// Mapping   One thread per WIDTH channels of one output pixel.
// Numerics  float32 inside for 16-bit types. A NaN wins its window. No atomics, so runs repeat exactly.
// Bound     Memory.
#include "index.cuh"
#include "vector.cuh"
#include "config.cuh"

using Index = IndexType<LONG>;
using Side = SideType<LONG>;
using Lanes = Vector<Wide<T>, WIDTH>;

struct Axis {
  int pixels, positions, size, stride, padding;

  DEVICE int origin(int position) const { return position * stride - padding; }
  DEVICE int first_pixel(int position) const { return max(origin(position), 0); }
  DEVICE int end_pixel(int position) const { return min(origin(position) + size, pixels); }
  DEVICE int covered(int position) const { return end_pixel(position) - first_pixel(position); }
  DEVICE int first_position(int pixel) const { return max(pixel + padding - size + stride, 0) / stride; }
  DEVICE int end_position(int pixel) const { return min((pixel + padding) / stride + 1, positions); }
};

struct Geometry {
  Index threads;
  Side vectors, width, height;  // of the output
  Axis down, across;
};

// The calling thread's output element.
struct Place : Geometry {
  Index thread, image;
  int y, x, vector;

  DEVICE Place(const Geometry& geometry) : Geometry(geometry) {
    image = thread = Index(blockIdx.x) * blockDim.x + threadIdx.x;
    vector = vectors.split(image), x = width.split(image), y = height.split(image);
  }
  DEVICE i64 output() const { return i64(thread) * WIDTH; }
  DEVICE i64 input(int row, int rows, int column, int columns) const {
    return (((i64(image) * rows + row) * columns + column) * i64(vectors.value) + vector) * WIDTH;
  }
  DEVICE int tap(int p, int q, int row, int column) const {
    return (row - down.origin(p)) * across.size + column - across.origin(q);
  }
  template <typename Visit> DEVICE void each_tap(const T* images, Visit visit) const {
    _Pragma("unroll 1") for (int row = down.first_pixel(y); row < down.end_pixel(y); row++)
      _Pragma("unroll 1") for (int column = across.first_pixel(x); column < across.end_pixel(x); column++)
        visit(tap(y, x, row, column), load_vector<WIDTH>(images + input(row, down.pixels, column, across.pixels)));
  }
};

extern "C" __global__ void __launch_bounds__(256) max_pool(const T* x, Tap* taps, T* y, Geometry geometry) {
  const Place at(geometry);
  if (at.thread >= at.threads) return;
  Lanes best = {};
  Vector<int, WIDTH> chosen = {};
  bool first = true;
  at.each_tap(x, [&](int tap, const Lanes& values) {
    UNROLL for (int i = 0; i < WIDTH; i++)
      if (first || (best[i] == best[i] && !(values[i] <= best[i]))) best[i] = values[i], chosen[i] = tap;
    first = false;
  });
  store_vector(y + at.output(), best);
  store_vector(taps + at.output(), chosen);
}

extern "C" __global__ void __launch_bounds__(256) blend(const T* x, const Tap* taps, T* y, Geometry geometry) {
  const Place at(geometry);
  if (at.thread >= at.threads) return;
  const auto chosen = taps ? load_vector<WIDTH>(taps + at.output()) : Vector<Tap, WIDTH>{};
  Lanes total = {};
  at.each_tap(x, [&](int tap, const Lanes& values) {
    UNROLL for (int i = 0; i < WIDTH; i++)
      if (!taps || chosen[i] == tap) total[i] += values[i];
  });
  if (!taps) UNROLL for (int i = 0; i < WIDTH; i++) total[i] /= at.down.covered(at.y) * at.across.covered(at.x);
  store_vector(y + at.output(), total);
}

extern "C" __global__ void __launch_bounds__(256) spread(const T* dy, const Tap* taps, T* dx, Geometry geometry) {
  const Place at(geometry);
  if (at.thread >= at.threads) return;
  Lanes total = {};
  _Pragma("unroll 1") for (int p = at.down.first_position(at.y); p < at.down.end_position(at.y); p++)
    _Pragma("unroll 1") for (int q = at.across.first_position(at.x); q < at.across.end_position(at.x); q++) {
      const i64 window = at.input(p, at.down.positions, q, at.across.positions);
      const Lanes values = load_vector<WIDTH>(dy + window);
      if (taps) {
        const auto chosen = load_vector<WIDTH>(taps + window);
        UNROLL for (int i = 0; i < WIDTH; i++)
          if (chosen[i] == at.tap(p, q, at.y, at.x)) total[i] += values[i];
      } else {
        const Wide<T> share = Wide<T>(1) / (at.down.covered(p) * at.across.covered(q));
        UNROLL for (int i = 0; i < WIDTH; i++) total[i] += values[i] * share;
      }
    }
  store_vector(dx + at.output(), total);
}
