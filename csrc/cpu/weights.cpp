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
  for (int i = 0; i < taps.out_size; ++i) {
    for (int t = 0; t < taps.count[i]; ++t) {
      const int position = taps.first[i] + t - start(i);
      const int32_t weight = taps.weight(i)[t], high = (weight + 0x8000) >> 16;
      WeightPair& pair = pairs_[i * max_pairs_ + position / 2];
      const int side = position % 2;
      // A larger pair could saturate the 16-bit sum of two byte products. No filter comes near.
      require(std::abs(high) + std::abs(pair.high[1 - side]) <= 127, "filter weights too large");
      pair.low[side] = static_cast<int16_t>(weight - high * 0x10000);
      pair.high[side] = pair.high[side + 2] = static_cast<int8_t>(high);
      has_high_limb_ |= high != 0;
    }
  }
  for (int i = 0; i < taps.out_size; i += 16) {
    const int from = std::min(start(i), i ? taps.end(i - 1) : start(0));
    widest_block_ = std::max(widest_block_, taps.end(std::min(i + 16, taps.out_size) - 1) - from);
  }
}

}  // namespace pyvlpre::cpu
