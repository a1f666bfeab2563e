// Pictures whose values are held as float32.
#pragma once

#include "cpu/band.h"

namespace pyvlpre::cpu {

// Rows [first, end) of a step in floating point. See Note [Float resize].
void run_float_band(const BoundStep& bound, int first, int end, const Kernels& kernels);

// Returns whether every value was a whole number from 0 to 255. If not, `levels` means nothing.
bool to_levels(Span floats, Span levels, const Kernels& kernels, int threads);

}  // namespace pyvlpre::cpu
