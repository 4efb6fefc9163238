// elementwise: evaluates a Formula at every position of a shape.
//
// Data      Any strides, any dtypes. An output may alias an input of the same layout.
// Config    That of ports.cuh.
// Mapping   One thread per WIDTH neighbours on the last axis. Each operand has its own way of reaching them.
// Bound     Memory: each operand is read or written once, 16 bytes at a time where its layout allows.
#include "config.cuh"
#include "elementwise/ports.cuh"

struct Extent {
  Index threads, row_length;
  SideType<LONG> sides[RANK];  // the last counts threads, not elements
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
