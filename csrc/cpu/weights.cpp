#include "cpu/weights.h"

#include <algorithm>
#include <cstdlib>

#include "core/check.h"

namespace pyvlpre::cpu {

Weights::Weights(const Taps& taps, Pass pass)
    : taps_(&taps),
      start_mask_(pass == Pass::kHorizontal ? ~1 : ~0),
      max_pairs_(taps.max_count / 2 + 1),
      pairs_(taps.out_size * max_pairs_) {
  int largest = 0;  // sum of a pair's high limbs
  for (int i = 0; i < taps.out_size; ++i) {
    const int32_t* weights = taps.weight(i);
    const int count = taps.count[i];
    WeightPair* pair = &pairs_[i * max_pairs_];
    for (int t = start(i) - taps.first[i]; t < count; t += 2, ++pair) {
      const int32_t a = t < 0 ? 0 : weights[t], b = t + 1 < count ? weights[t + 1] : 0;
      const int32_t high_a = (a + 0x8000) >> 16, high_b = (b + 0x8000) >> 16;
      *pair = {{int16_t(a), int16_t(b)},
               {int8_t(high_a), int8_t(high_b), int8_t(high_a), int8_t(high_b)}};
      largest = std::max(largest, std::abs(high_a) + std::abs(high_b));
    }
  }
  // A larger pair could saturate the 16-bit sum of two byte products. No filter comes near.
  require(largest <= 127, "filter weights too large");
  has_high_limb_ = largest > 0;
  for (int i = 0; i < taps.out_size; i += 16) {
    const int from = std::min(start(i), i ? taps.end(i - 1) : start(0));
    widest_block_ = std::max(widest_block_, taps.end(std::min(i + 16, taps.out_size) - 1) - from);
  }
}

}  // namespace pyvlpre::cpu
