// Each expression has the precision that torch gives it. In double precision throughout, the
// centres of a large picture would lie a ten-thousandth of a pixel from torch's.
#include "cpu/float_taps.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/check.h"

namespace pyvlpre::cpu {
namespace {

float keys_cubic(float x) {
  x = std::fabs(x);
  if (x < 1.0f) return std::fma(std::fma(1.5f, x, -2.5f) * x, x, 1.0f);
  if (x < 2.0f) return std::fma(std::fma(std::fma(-0.5f, x, 2.5f), x, -4.0f), x, 2.0f);
  return 0.0f;
}

}  // namespace

FloatTaps::FloatTaps(int in_size, int out_size) : in_size(in_size), out_size(out_size) {
  require(is_side(in_size) && is_side(out_size), "a side must be 1 to 16777216 pixels long");
  first.resize(out_size);
  count.assign(out_size, 1);
  if (in_size == out_size) {
    std::iota(first.begin(), first.end(), 0);
    weights.assign(out_size, 1.0f);
    return;
  }

  const float scale = static_cast<float>(in_size) / static_cast<float>(out_size);
  const float stretch = std::max(scale, 1.0f), support = 2 * stretch, inverse = 1 / stretch;
  max_count = std::min(2 * static_cast<int>(std::ceil(support)) + 1, in_size);
  weights.resize(static_cast<size_t>(out_size) * max_count);
  for (int i = 0; i < out_size; ++i) {
    const auto centre = static_cast<float>(scale * (i + 0.5));
    first[i] = std::clamp(static_cast<int>(centre - support + 0.5), 0, in_size - 1);
    const int end = std::min(static_cast<int>(centre + support + 0.5), in_size);
    count[i] = std::clamp(end - first[i], 1, max_count);
    float* row = weights.data() + static_cast<size_t>(i) * max_count;
    float sum = 0.0f;
    for (int t = 0; t < count[i]; ++t) {
      const float distance = static_cast<float>(first[i] + t) - centre;
      sum += row[t] = keys_cubic(static_cast<float>((distance + 0.5) * inverse));
    }
    for (int t = 0; t < count[i] && sum != 0.0f; ++t) row[t] /= sum;
  }
}

}  // namespace pyvlpre::cpu
