#include <algorithm>
#include <cmath>
#include <limits>

#include "cases.h"
#include "cpu/float_taps.h"
#include "cpu/floats.h"
#include "testing.h"

using namespace pyvlpre;
using namespace testing;

namespace {

using Values = std::vector<float>;

Span span_over(Values& values) {
  return {reinterpret_cast<uint8_t*>(values.data()), static_cast<int64_t>(4 * values.size())};
}

// See Note [Float resize].
template <typename Input>
float weighed(const cpu::FloatTaps& taps, int i, Input input) {
  float sum = 0;
  for (int t = 0; t < taps.count[i]; ++t) {
    const float value = input(taps.first[i] + t), weight = taps.weight(i)[t];
    const bool is_fused = t >= cpu::first_fused_tap(taps.count[i]);
    sum = is_fused ? std::fma(value, weight, sum) : sum + value * weight;
  }
  return sum;
}

float level_at(const Image& image, int c, int x, int y) {
  const Plane* planes = image.planes;
  if (!image.is_yuv) return *planes[c].at(x, y);
  const Rgb it = yuv_to_rgb(*planes[0].at(x, y), *planes[1].at(x / 2, y / 2),
                            *planes[2].at(x / 2, y / 2), image.matrix);
  return c == 0 ? it.r : c == 1 ? it.g : it.b;
}

Values plainly_resized(const Image& image, int width, int height) {
  const cpu::FloatTaps x_taps(image.width, width), y_taps(image.height, height);
  Values result;
  for (int c = 0; c < 3; ++c) {
    Values between;
    for (int y = 0; y < image.height; ++y) {
      for (int x = 0; x < width; ++x) {
        between.push_back(weighed(x_taps, x, [&](int at) { return level_at(image, c, at, y); }));
      }
    }
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width; ++x) {
        const float sum = weighed(y_taps, y, [&](int at) { return between[at * width + x]; });
        result.push_back(std::nearbyint(std::clamp(sum, 0.0f, 255.0f)));
      }
    }
  }
  return result;
}

void check_resizes(unsigned seed, int cases, int longest_side, int threads) {
  Random random(seed);
  while (cases--) {
    Case source(random, Element::kUint8, longest_side);
    const Image image = source.image();
    const auto side = [&](int own) {
      return random.one_in(5) ? own : random.between(1, random.one_in(4) ? 4 : longest_side);
    };
    const int width = side(image.width), height = side(image.height);
    const Values one = plainly_resized(image, width, height);
    Values expected = one;
    expected.insert(expected.end(), one.size(), -1.0f);
    expected.insert(expected.end(), one.begin(), one.end());
    for (const cpu::Kernels* kernels : cpu::available_kernels()) {
      Values tensor(expected.size(), -1.0f);
      cpu::resize_in_floats({{image, 2}, {image, 0}}, width, height, span_over(tensor), *kernels,
                            threads);
      CHECK(tensor == expected);
    }
  }
}

}  // namespace

TEST(float_kernels_equal_the_plain_evaluation) { check_resizes(1, 120, 70, 1); }

TEST(float_kernels_on_many_threads_equal_the_plain_evaluation) { check_resizes(2, 8, 300, 7); }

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
    const cpu::FloatTaps taps(1 << 20, size);
    for (int i = 0; i < size; ++i) {
      CHECK(taps.first[i] >= 0 && taps.end(i) <= taps.in_size && taps.count[i] <= taps.max_count);
      CHECK(!i || (taps.first[i] >= taps.first[i - 1] && taps.end(i) >= taps.end(i - 1)));
    }
  }
}
