// The row operations on float32. See Note [Float resize].
#pragma once

#include <cstdint>

#include "core/float_taps.h"
#include "cpu/kernels.h"

namespace pyvlpre::cpu {

constexpr int kFloatStripRows = 16;
// Rows in scratch memory have room for a multiple of this many values, and kernels use all of it.
constexpr int kFloatBlock = 32;

struct FloatKernels {
  // A strip of one channel, whose levels stand for the `values`. Strides count elements. `columns`
  // has room for the strip as floats.
  void (*horizontal)(const uint8_t* in, int64_t in_stride, const float* values,
                     const FloatTaps& taps, float* columns, float* out, int64_t out_stride);

  // Output row y from rows[t], the input row of its tap t.
  void (*vertical)(const float* const* rows, const FloatTaps& taps, int y, int width,
                   const Finish& finish, int channel, float* out);

  // Returns whether every value was a level from 0 to 255. If not, `out` means nothing.
  bool (*to_levels)(const float* in, int64_t count, uint8_t* out);
};

// Those that a processor can run if it can run `kernels`. All give the same results.
const FloatKernels& float_kernels_for(const Kernels& kernels);

}  // namespace pyvlpre::cpu
