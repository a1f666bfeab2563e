// The integer weights of a resampling along one axis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace pyvlpre {

enum class Filter { kBilinear, kBicubic, kLanczos };

// How weights become integers: Pillow keeps 22 fractional bits, torchvision as many as fit int16.
enum class Precision { kPillow, kTorchvision };
constexpr int kPillowShift = 22;

// Note [Resampling]
// Output i is clamp((2^(shift-1) + sum of weight(i)[t] * input[first[i] + t]) >> shift, 0, 255),
// over t < count[i]. The sum fits int32, so it may be taken in any order and in any number of
// parts. Neither end of the window moves backwards as i grows. A pass rounds to uint8 before the
// next one reads it, which is why the order of the two passes shows in the result.
struct Taps {
  int in_size = 0;
  int out_size = 0;
  int shift = 0;
  int max_count = 0;
  std::vector<int32_t> first;
  std::vector<int32_t> count;
  std::vector<int32_t> weights;  // out_size rows of max_count, padded with zeros

  const int32_t* weight(int i) const { return weights.data() + static_cast<size_t>(i) * max_count; }
  int end(int i) const { return first[i] + count[i]; }
};

// weight = high * 2^16 + low, for multiplying instructions that take no more than 16 bits.
struct Limbs {
  int16_t low;
  int8_t high;
};

inline Limbs split_weight(int32_t weight) {
  const int32_t high = (weight + 0x8000) >> 16;
  return {static_cast<int16_t>(weight - high * 0x10000), static_cast<int8_t>(high)};
}

Taps make_taps(int in_size, int out_size, Filter filter, Precision precision);

}  // namespace pyvlpre
