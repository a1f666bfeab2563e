#include <algorithm>
#include <cmath>
#include <limits>

#include "cases.h"
#include "core/float_taps.h"
#include "cpu/floats.h"
#include "testing.h"

using namespace pyvlpre;
using namespace testing;

namespace {

using Values = std::vector<float>;

Span span_over(Values& values) {
  return {reinterpret_cast<uint8_t*>(values.data()), static_cast<int64_t>(4 * values.size())};
}

}  // namespace

TEST(float_kernels_take_only_whole_levels) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const cpu::Kernels* kernels : cpu::available_kernels()) {
    Values values(300);
    Bytes levels(values.size()), expected(values.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = expected[i] = i % 256;
    CHECK(cpu::to_levels(span_over(values), span_of(levels), *kernels, 2) && levels == expected);
    for (const float bad : {-1.0f, 256.0f, 0.5f, 1e-40f, 254.99998f, 3e9f, kInfinity, NAN}) {
      for (const size_t place : {0, 150, 299}) {
        Values spoilt = values;
        spoilt[place] = bad;
        CHECK(!cpu::to_levels(span_over(spoilt), span_of(levels), *kernels, 2));
      }
    }
  }
}

TEST(float_windows_stay_inside_the_longest_side) {
  for (const int size : {1, 7, 100003}) {
    const FloatTaps taps(1 << 20, size, Filter::kBicubic);
    CHECK(taps.inputs.front() == 0 && taps.inputs.back() == taps.in_size - 1);
    for (int i = 0; i < size; ++i) {
      CHECK(taps.end[i] - taps.first[i] == taps.count[i] && taps.count[i] <= taps.max_count);
      CHECK(!i || (taps.first[i] >= taps.first[i - 1] && taps.end[i] >= taps.end[i - 1]));
    }
  }
}
