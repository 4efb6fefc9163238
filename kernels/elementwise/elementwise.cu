// elementwise: evaluates a Formula at every position of a shape.
//
// Data      Any strides, any dtypes. An output may alias an input of the same layout.
// Config    RANK, WIDTH, LONG (offsets need 64 bits), and the macro FORMULA, which source.py writes.
// Mapping   One thread per WIDTH neighbours on the last axis. Each operand has its own way of reaching them.
// Numerics  16-bit floats are computed in float32, and rounded after every step, as separate ops would be.
// Bound     Memory: each operand is read or written once, 16 bytes at a time where its layout allows.
// Trap      Lanes past the end of a row are computed on zeros and never stored.
#include "config.cuh"
#include "elementwise/functions.cuh"
#include "index.cuh"
#include "vector.cuh"

using Index = IndexType<LONG>;
using Offset = Choose<LONG, i64, i32>::Type;
using Side = SideType<LONG>;
template <typename T> using Lanes = Vector<Wide<T>, WIDTH>;

struct Position {
  Index coordinate[RANK];  // of the first lane
  Index flat;              // the same, in row-major order
  int lanes;               // how many lie inside the row
};

enum Access { VECTOR, SPLAT, STRIDED };

template <typename T, Access HOW> struct Port {
  T* data;
  Offset strides[RANK];

  DEVICE T* first(const Position& at) const {
    Offset offset = 0;
    UNROLL for (int axis = 0; axis < RANK; axis++) offset += Offset(at.coordinate[axis]) * step(axis);
    return data + offset;
  }
  DEVICE Offset step(int axis) const { return axis < RANK - 1 || HOW == STRIDED ? strides[axis] : HOW == VECTOR; }

  DEVICE Lanes<T> load(const Position& at) const {
    const T* from = first(at);
    if (HOW == VECTOR && at.lanes == WIDTH) return load_vector<WIDTH>(from);
    Lanes<T> values;
    UNROLL for (int i = 0; i < WIDTH; i++)
      values[i] = HOW == SPLAT || i < at.lanes ? widen(from[i * step(RANK - 1)]) : Wide<T>(0);
    return values;
  }

  DEVICE void store(const Position& at, const Lanes<T>& values) const {
    T* to = first(at);
    if (HOW == VECTOR && at.lanes == WIDTH) return store_vector(to, values);
    UNROLL for (int i = 0; i < WIDTH; i++)
      if (i < at.lanes) to[i * step(RANK - 1)] = narrow<T>(values[i]);
  }
};

template <typename T, typename From> DEVICE Wide<T> rounded(From x) { return widen(narrow<T>(x)); }

struct Formula {
  FORMULA
};

struct Extent {
  Index threads, row_length;
  Side sides[RANK];  // the last counts threads, not elements
};

extern "C" __global__ void __launch_bounds__(256) elementwise(Extent extent, Formula formula, const i64* voided) {
  const Index thread = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (thread >= extent.threads || (voided && *voided)) return;
  Position at;
  Index rest = thread, row = 0;
  UNROLL for (int axis = RANK - 1; axis > 0; axis--) {
    at.coordinate[axis] = extent.sides[axis].split(rest);
    if (axis == RANK - 1) row = rest;
  }
  at.coordinate[0] = rest;
  const Index column = at.coordinate[RANK - 1] *= WIDTH;
  at.flat = row * extent.row_length + column;
  at.lanes = WIDTH == 1 ? 1 : int(min(Index(WIDTH), extent.row_length - column));
  formula.evaluate(at);
}
