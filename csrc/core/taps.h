// The integer weights of a resampling along one axis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace pyvlpre {

enum class Filter {
  // These widen when they shrink a picture, as Pillow's do and torch's with antialiasing.
  kBilinear,
  kBicubic,
  kLanczos,
  kBox,
  kHamming,
  // torch's without antialiasing.
  kAliasedBilinear,
  kAliasedBicubic,
  // Each finds the nearest pixel with roundings of its own.
  kPillowNearest,
  kTorchNearest,
  kTorchNearestExact,
  kTorchNearestExactFused,
};

enum class Precision {
  // How weights become integers: with 22 fractional bits, or with as many as fit int16.
  kPillow,
  kTorchvision,
  kFloat,  // see Note [Float resize]
};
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

// The part of an axis that the outputs cover. Their taps may reach beyond it, as in Pillow, which
// also has these in single precision.
struct Interval {
  float from, to;
};

// An axis that is covered whole and keeps its length is copied.
Taps make_taps(int in_size, int out_size, Filter filter, Precision precision,
               std::optional<Interval> covered = {});

// Only outputs [first, end) of `taps`, whose inputs begin at `offset` in an axis of `in_size`.
Taps cropped(Taps taps, int first, int end, int offset, int in_size);

}  // namespace pyvlpre
