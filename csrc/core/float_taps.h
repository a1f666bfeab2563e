// The weights of torch's resampling in float32, along one axis.
#pragma once

#include <cstddef>
#include <vector>

#include "core/pixels.h"
#include "core/taps.h"

namespace pyvlpre {

// Note [Float resize]
// A stage in floating point looks its input's levels up in a window's table first. It resamples the
// values horizontally and then vertically, and then applies its Finish. A sum that should
// be a half, as at a sharp edge, is tipped either way by its last bit. So the order of operations
// is that of torch's AVX2 build: the first tap is multiplied, whole fours of the others are
// multiplied and then added, and the rest are fused.
struct alignas(8) FloatTap {
  int input;  // a position in `inputs`
  float weight;
};

// What becomes of a resampled value, in this order.
struct Finish {
  bool clamps = false;          // to 0 and 255
  bool rounds = false;          // a half to even
  float mean[3] = {0, 0, 0};    // is subtracted
  float spread[3] = {1, 1, 1};  // divides it
};

struct FloatTaps {
  // An axis that keeps its length is copied.
  FloatTaps(int in_size, int out_size, Filter filter);

  int in_size;
  int out_size;
  int max_count = 1;
  std::vector<int> inputs;      // those that any output reads, ascending
  std::vector<int> first, end;  // each output's range in `inputs`; neither ever moves backwards
  std::vector<int> count;
  std::vector<FloatTap> taps;  // out_size rows of max_count, in the order of the sum

  const FloatTap* of(int i) const { return taps.data() + static_cast<size_t>(i) * max_count; }
};

PYVLPRE_HOST_DEVICE constexpr int first_fused_tap(int count) { return 1 + (count - 1) / 4 * 4; }

}  // namespace pyvlpre
