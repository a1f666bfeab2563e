// Include this after choosing the instruction set. Each file gets a copy, compiled for its own.
#pragma once

#include "cpu/kernels.h"

namespace pyvlpre::cpu {

// A constant stride lets the compiler turn the loop into shuffles.
template <int kStride>
static void gather_rows(const Plane& plane, int width, int rows, uint8_t* const* out) {
  for (int y = 0; y < rows; ++y) {
    const uint8_t* __restrict from = plane.at(0, y);
    uint8_t* __restrict to = out[y];
    for (ptrdiff_t x = 0; x < width; ++x) to[x] = from[x * kStride];
  }
}

}  // namespace pyvlpre::cpu
