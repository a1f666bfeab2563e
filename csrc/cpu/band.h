// One task: some rows of one step, from the input's pixels to the tensors.
#pragma once

#include "core/job.h"
#include "cpu/rows.h"
#include "cpu/writer.h"

namespace pyvlpre::cpu {

// What the kernels need of a step, in their own form.
struct CompiledStep {
  std::optional<Weights> horizontal;
  std::optional<Weights> vertical;
  std::vector<CompiledOutput> outputs;
};

struct BoundStep {
  const Item* item;
  const Step* step;
  const CompiledStep* compiled;
  Image input;
  uint8_t* kept;  // three planes of the canvas's size, or null
};

// Rows [first, end) of the canvas.
void run_band(const BoundStep& bound, int first, int end, const Kernels& kernels);

}  // namespace pyvlpre::cpu
