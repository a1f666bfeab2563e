#include "cpu/weights.h"

#include <algorithm>
#include <cstdlib>

#include "core/check.h"

namespace pyvlpre::cpu {

bool reads_quads() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

Quads::Quads(const Taps& taps, Pass pass)
    : most((taps.max_count + 6) / 4), all(taps.out_size * most) {
  int32_t largest = 0;
  for (const int32_t weight : taps.weights) largest = std::max(largest, std::abs(weight));
  // The rounding enters with the highest limb, so the shift must reach beyond the lower ones.
  num_limbs = largest <= 0x7f7f && taps.shift > 8 ? 2 : 3;
  shift = num_limbs == 2 ? taps.shift : std::max(taps.shift, kPillowShift);
  const int32_t scale = 1 << (shift - taps.shift);
  require(int64_t{largest} * scale <= 0x7f7f7f, "filter weights too large");
  for (int i = 0; i < taps.out_size; ++i) {
    const int skipped = pass == Pass::kHorizontal ? taps.first[i] & 3 : 0;
    const int32_t* weights = taps.weight(i);
    WeightQuad* quads = &all[i * most];
    for (int t = 0, count = taps.count[i]; t < count; ++t) {
      const int32_t weight = weights[t] * scale;
      auto& limbs = quads[(t + skipped) >> 2].limbs;
      const int place = (t + skipped) & 3;
      limbs[0][place] = int8_t(weight);
      limbs[1][place] = int8_t((weight + 0x80) >> 8);
      limbs[2][place] = int8_t((weight + 0x8080) >> 16);
    }
  }
}

Weights::Weights(const Taps& taps, Pass pass)
    : taps_(&taps),
      start_mask_(pass == Pass::kHorizontal ? ~1 : ~0),
      max_pairs_(taps.max_count / 2 + 1),
      pairs_(taps.out_size * max_pairs_),
      quads_(reads_quads() ? Quads(taps, pass) : Quads()) {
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
