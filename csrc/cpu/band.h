// One task: some rows of one step, from the input's pixels to the tensors.
#pragma once

#include "core/job.h"
#include "cpu/rows.h"

namespace pyvlpre::cpu {

struct BoundStep {
  const Item* item;
  const Step* step;
  Resampling resampling;
  Image input;
  uint8_t* kept;  // three planes of the canvas's size, or null
};

// Rows [first, end) of the canvas.
void run_band(const BoundStep& bound, int first, int end, const Kernels& kernels);

}  // namespace pyvlpre::cpu
