// The weights of torch's antialiased bicubic resampling in float32, along one axis.
#pragma once

#include <cstddef>
#include <vector>

namespace pyvlpre::cpu {

// Note [Float resize]
// torchvision's first API resizes bytes as float32, horizontally and then vertically, and clamps
// and rounds only the final result. A sum that should be a half, as at a sharp edge, is tipped
// either way by its last bit. So the order of operations is that of torch's AVX2 build: the first
// tap is multiplied, whole fours of the others are multiplied and then added, and the rest are
// fused. Neither end of the window moves backwards from one output to the next.
struct FloatTaps {
  FloatTaps(int in_size, int out_size);  // an axis that keeps its length is copied

  int in_size;
  int out_size;
  int max_count = 1;
  std::vector<int> first;
  std::vector<int> count;
  std::vector<float> weights;  // out_size rows of max_count

  const float* weight(int i) const { return weights.data() + static_cast<size_t>(i) * max_count; }
  int end(int i) const { return first[i] + count[i]; }
};

constexpr int first_fused_tap(int count) { return 1 + (count - 1) / 4 * 4; }

}  // namespace pyvlpre::cpu
