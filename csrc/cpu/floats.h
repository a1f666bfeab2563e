// Pictures whose levels are held as float32, on the thread pool.
#pragma once

#include <vector>

#include "core/job.h"
#include "cpu/kernels.h"

namespace pyvlpre::cpu {

struct FloatFrame {
  Image image;
  int64_t number;  // its place in the tensor
};

// Into a tensor [frames, 3, height, width]. The images have one size. See Note [Float resize].
void resize_in_floats(const std::vector<FloatFrame>& frames, int width, int height, Span tensor,
                      const Kernels& kernels, int threads);

// Returns whether every value was a whole number from 0 to 255. If not, `levels` means nothing.
bool to_levels(Span floats, Span levels, const Kernels& kernels, int threads);

}  // namespace pyvlpre::cpu
