#include "cpu/ten_bits.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/check.h"

namespace pyvlpre::cpu {
namespace {

// The compiler vectorises the loops here. Every value fits 16 bits, and is declared so.

PYVLPRE_INLINE uint16_t word_at(const uint8_t* row, int x) {
  uint16_t word;
  std::memcpy(&word, row + 2 * int64_t{x}, sizeof word);
  return word;
}

PYVLPRE_INLINE const uint8_t* row_of(const TenBitFrame& frame, int plane, int y) {
  return frame.planes[plane].data + y * frame.strides[plane];
}

// U or V for each pair of pixels in row y, at the middle of the pair. `out` has room for one more.
// Returns every bit that it met.
PYVLPRE_INLINE uint16_t interpolate(const TenBitFrame& frame, const TenBitColours& colours,
                                    int plane, int y, uint16_t* __restrict out) {
  const int count = frame.width / 2;
  const uint8_t* own = row_of(frame, plane, y / 2);
  const uint8_t* other =
      row_of(frame, plane, std::clamp(y / 2 + (y % 2 ? 1 : -1), 0, frame.height / 2 - 1));
  const uint16_t down = colours.is_top ? y % 2 * 2 : 1, across = colours.is_left;  // in quarters
  uint16_t bits = 0;
  for (int x = 0; x < count; ++x) {
    bits |= word_at(own, x);
    out[x] = (4 - down) * word_at(own, x) + down * word_at(other, x);
  }
  out[count] = out[count - 1];
  for (int x = 0; x < count; ++x) {
    const uint16_t sum = (4 - across) * out[x] + across * out[x + 1] + 32;
    out[x] = std::min<uint16_t>(sum >> 6, 255);
  }
  return bits;
}

// Returns every bit that it met.
template <bool kIsFullRange>
PYVLPRE_INLINE uint16_t convert_row(const uint8_t* luma, const uint16_t* u, const uint16_t* v,
                                    int pairs, const TenBitColours c, uint8_t* __restrict red,
                                    uint8_t* __restrict green, uint8_t* __restrict blue) {
  uint16_t bits = 0;
  for (int x = 0; x < pairs; ++x) {
    const uint16_t first = word_at(luma, 2 * x), second = word_at(luma, 2 * x + 1);
    bits |= first | second;
    const auto level = [](uint16_t sample, int16_t moved) __attribute__((always_inline)) {
      const int16_t y = (static_cast<uint16_t>(sample + 2) >> 2) + moved;
      return std::min<int16_t>(std::max<int16_t>(kIsFullRange ? y : stretched(y), 0), 255);
    };
    const auto store = [&](uint8_t* row, int16_t moved) __attribute__((always_inline)) {
      const uint16_t pair = level(first, moved) | level(second, moved) << 8;
      std::memcpy(row + 2 * int64_t{x}, &pair, sizeof pair);
    };
    store(red, steps(v[x], c.red_v));
    store(green, steps(u[x], c.green_u) + steps(v[x], c.green_v));
    store(blue, steps(u[x], c.blue_u));
  }
  return bits;
}

PYVLPRE_INLINE bool convert(const TenBitFrame& frame, const TenBitColours& colours, uint8_t* red,
                            uint16_t* u, uint16_t* v) {
  const int64_t area = int64_t{frame.width} * frame.height;
  const int pairs = frame.width / 2;
  uint16_t bits = 0;
  for (int y = 0; y < frame.height; ++y, red += frame.width) {
    const uint8_t* luma = row_of(frame, 0, y);
    uint8_t *green = red + area, *blue = green + area;
    bits |= interpolate(frame, colours, 1, y, u) | interpolate(frame, colours, 2, y, v);
    bits |= colours.is_full_range
                ? convert_row<true>(luma, u, v, pairs, colours, red, green, blue)
                : convert_row<false>(luma, u, v, pairs, colours, red, green, blue);
  }
  return bits < 1024;
}

#ifdef __x86_64__
__attribute__((target("avx2")))
#endif
bool convert_in_vectors(const TenBitFrame& frame, const TenBitColours& colours, uint8_t* rgb,
                        uint16_t* u, uint16_t* v) {
  return convert(frame, colours, rgb, u, v);
}

}  // namespace

void check_planes(const TenBitFrame& frame, bool is_halved) {
  require(is_side(frame.width) && is_side(frame.height), "a frame's side is out of range");
  for (int p = 0; p < 3; ++p) {
    const int shift = p && is_halved;
    const int row_bytes = 2 * ((frame.width + shift) >> shift),
              rows = (frame.height + shift) >> shift;
    require(frame.strides[p] >= 0 &&
                checked_mul(frame.strides[p], rows - 1) <= frame.planes[p].size - row_bytes,
            "a plane reaches outside its memory");
  }
}

bool convert_ten_bits(const TenBitFrame& frame, const TenBitColours& colours, Span rgb,
                      const Kernels& kernels) {
  const int width = frame.width, height = frame.height;
  check_planes(frame, true);
  require(width % 2 == 0 && height % 2 == 0, "a 4:2:0 frame must have even sides");
  require(rgb.size == int64_t{3} * width * height, "the target must hold three planes");
  std::vector<uint16_t> u(width / 2 + 1), v(u.size());
  if (&kernels == &kScalarKernels) return convert(frame, colours, rgb.data, u.data(), v.data());
  return convert_in_vectors(frame, colours, rgb.data, u.data(), v.data());
}

}  // namespace pyvlpre::cpu
