#include "cuda/weights.h"

#include <algorithm>

#include "core/check.h"

namespace pyvlpre::cuda {
namespace {

constexpr size_t kLimbBytes = kWarpThreads * kVectorBytes;
constexpr size_t kStepBytes = kLimbs * kLimbBytes;

}  // namespace

Axis::Axis(const std::optional<Taps>& given, int size, int offset, int canvas_size)
    : given_(given ? &*given : nullptr),
      identity_(given ? Taps{} : make_taps(size, size, {}, {})),
      offset_(offset) {
  for (int at = 0; at < canvas_size; at += kGroupSide) {
    const int first = std::clamp(at - offset, 0, size - 1);
    const int last = std::clamp(at + kGroupSide - 1 - offset, 0, size - 1);
    const Window window{taps().first[first] / kLaneInputs * kLaneInputs, taps().end(last)};
    steps_ = std::max(steps_, ceil_div(window.end - window.start, kStepInputs));
    windows_.push_back(window);
  }
}

size_t Axis::packed_bytes() const { return windows_.size() * steps_ * kStepBytes; }

void Axis::pack(bool as_right_factor, uint8_t* zeroed) const {
  const Taps& all = taps();
  for (int i = 0; i < all.out_size; ++i) {
    const size_t group = (offset_ + i) / kGroupSide;
    const int output = (offset_ + i) % kGroupSide;
    const int g = as_right_factor ? output / 2 : output % 8;
    const int which = as_right_factor ? output % 2 : output / 8;
    const unsigned skipped = all.first[i] - windows_[group].start, count = all.count[i];
    const int32_t* weights = all.weight(i);
    for (unsigned tap = 0; tap < count; ++tap) {
      const unsigned input = skipped + tap, quad = input % kStepInputs / 4;
      const unsigned t = as_right_factor ? quad % 4 : quad / 2;
      const unsigned word = as_right_factor ? 2 * which + quad / 4 : 2 * (quad % 2) + which;
      uint8_t* at = zeroed + (group * steps_ + input / kStepInputs) * kStepBytes +
                    (4 * g + t) * kVectorBytes + 4 * word + input % 4;
      // With 128 added to each limb, the limbs are the number's own bytes.
      const uint32_t limbs = (weights[tap] + 0x808080) ^ 0x808080;
      for (int limb = 0; limb < kLimbs; ++limb) at[limb * kLimbBytes] = limbs >> 8 * limb;
    }
  }
}

}  // namespace pyvlpre::cuda
