// tests/media/video/test_ten_bits.py compares the values with FFmpeg's.
#include "cases.h"
#include "cpu/ten_bits.h"
#include "testing.h"

using namespace pyvlpre;
using namespace testing;

namespace {

TEST(ten_bit_kernels_agree_and_stay_within_their_planes) {
  Random random(1);
  for (int n = 0; n < 200; ++n) {
    cpu::TenBitFrame frame{2 * random.between(1, 70), 2 * random.between(1, 6), {}, {}};
    const bool is_sound = !random.one_in(4);
    Bytes planes[3];
    for (int p = 0; p < 3; ++p) {
      const int row_bytes = p ? frame.width : 2 * frame.width, rows = frame.height / (p ? 2 : 1);
      frame.strides[p] = row_bytes + 2 * random.between(0, 3);
      planes[p] = Bytes(frame.strides[p] * (rows - 1) + row_bytes);
      for (size_t at = 0; at < planes[p].size(); ++at) {
        planes[p][at] = random.between(0, at % 2 ? 3 : 255);
      }
      frame.planes[p] = span_of(planes[p]);
    }
    if (!is_sound) planes[random.between(0, 2)].back() = random.between(4, 255);
    const auto slope = [&] { return static_cast<int>(random.engine()) >> random.between(0, 16); };
    const TenBitColours colours{slope(),          slope(),          slope(),         slope(),
                                random.one_in(2), random.one_in(2), random.one_in(2)};
    Bytes expected(3 * frame.width * frame.height);
    convert_ten_bits(frame, colours, span_of(expected), cpu::kScalarKernels);
    for (const cpu::Kernels* kernels : cpu::available_kernels()) {
      Bytes result(expected.size(), 0xA5);
      CHECK(convert_ten_bits(frame, colours, span_of(result), *kernels) == is_sound);
      CHECK(result == expected);
    }
    --frame.planes[random.between(0, 2)].size;
    CHECK(throws<std::invalid_argument>(
        [&] { convert_ten_bits(frame, colours, span_of(expected), cpu::kScalarKernels); }));
  }
}

}  // namespace
