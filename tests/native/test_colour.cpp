// tests/media/test_colour.py compares the values with LittleCMS's and FFmpeg's.
#include <cstring>

#include "cases.h"
#include "cpu/colour.h"
#include "testing.h"

using namespace pyvlpre;
using namespace testing;

namespace {

Bytes noise(Random& random, size_t size) {
  Bytes bytes(size);
  for (auto& byte : bytes) byte = random.between(0, 255);
  return bytes;
}

// From -2 to 2, as the bytes of floats.
Bytes floats(Random& random, size_t count) {
  Bytes bytes(4 * count);
  for (size_t n = 0; n < count; ++n) {
    const float value = random.between(-2000, 2000) / 1000.f;
    std::memcpy(&bytes[4 * n], &value, sizeof value);
  }
  return bytes;
}

template <typename Convert>
void check_that_kernels_agree(size_t size, const Convert& convert) {
  Bytes expected(size);
  convert(span_of(expected), cpu::kScalarKernels, 1);
  for (const cpu::Kernels* kernels : cpu::available_kernels()) {
    Bytes result(size, 0xA5);
    convert(span_of(result), *kernels, 3);
    CHECK(result == expected);
  }
}

TEST(colour_kernels_agree_and_stay_within_their_planes) {
  Random random(1);
  Bytes shares = floats(random, 3 * 1024 * 4), gains = floats(random, kColourSteps);
  Bytes bytes = noise(random, kColourSteps);
  for (int n = 0; n < 60; ++n) {
    const int width = random.between(1, 300), height = n ? random.between(1, 5) : 2000;
    ColourTables tables{span_of(shares), span_of(gains), span_of(bytes)};
    if (random.one_in(2)) tables.gains.size = 0;

    const int shift = random.between(0, 1);
    cpu::TenBitFrame frame{width, height, {}, {}};
    TenBitMatrix matrix;
    Bytes planes[3];
    for (int p = 0; p < 3; ++p) {
      const int by = p ? shift : 0;
      frame.strides[p] = 2 * ((width + by) >> by);
      planes[p] = noise(random, frame.strides[p] * ((height + by) >> by));
      frame.planes[p] = span_of(planes[p]);
      for (int& weight : matrix[p]) weight = random.between(-30000, 30000);
    }
    const auto of_frame = [&](Span rgb, const cpu::Kernels& kernels, int threads) {
      convert_colours(frame, shift, matrix, tables, rgb, kernels, threads);
    };
    check_that_kernels_agree(3 * width * height, of_frame);
    Bytes rgb = noise(random, 3 * width * height);
    --frame.planes[random.between(0, 2)].size;
    CHECK(throws<std::invalid_argument>([&] { of_frame(span_of(rgb), cpu::kScalarKernels, 1); }));

    Image image{width, height, {}, false, {}};
    for (int c = 0; c < 3; ++c) image.planes[c] = {rgb.data() + c, 3, 3 * width};
    const auto of_image = [&](Span target, const cpu::Kernels& kernels, int threads) {
      convert_colours(image, tables, target, kernels, threads);
    };
    CHECK(throws<std::invalid_argument>([&] { of_image(span_of(rgb), cpu::kScalarKernels, 1); }));
    tables.shares.size /= 4;
    check_that_kernels_agree(rgb.size(), of_image);
    Bytes apart(rgb.size());
    of_image(span_of(apart), cpu::kScalarKernels, 1);
    of_image(span_of(rgb), *cpu::available_kernels()[0], 2);
    CHECK(rgb == apart);
  }
}

}  // namespace
