// From a decoder's planes to RGB, with the bits that the CPU's conversions give.
#pragma once

#include "cuda/block.cuh"

namespace pyvlpre::cuda {

struct Levels {
  int red, green, blue;
};

// Of the second or third plane. Beyond an edge, that edge repeats.
template <typename Sample>
DEVICE int chroma_at(const Conversion& it, int plane, int x, int y) {
  const int last_x = (it.width - 1) >> it.x_shift, last_y = (it.height - 1) >> it.y_shift;
  const uint8_t* at = it.planes[plane].at(min(max(x, 0), last_x), min(max(y, 0), last_y));
  return __ldg(reinterpret_cast<const Sample*>(at));
}

// libjpeg's "fancy" upsampling: three parts of the nearest sample and one of the next, on each axis
// that is halved. Its rounding alternates from column to column.
DEVICE int upsampled(const Conversion& it, int plane, int x, int y) {
  if (!it.x_shift) return chroma_at<uint8_t>(it, plane, x, y);
  const int own = x >> 1, is_odd = x & 1, next = own + 2 * is_odd - 1;
  const auto along = [&](int row) {
    return 3 * chroma_at<uint8_t>(it, plane, own, row) + chroma_at<uint8_t>(it, plane, next, row);
  };
  if (!it.y_shift) return (along(y) + 1 + is_odd) >> 2;
  return (3 * along(y >> 1) + along((y >> 1) + 2 * (y & 1) - 1) + 8 - is_odd) >> 4;
}

// With libjpeg's constants, which have 16 bits after the point.
DEVICE Levels from_jpeg(const Conversion& it, int x, int y) {
  const int luma = __ldg(it.planes[0].at(x, y)), half = 1 << 15;
  const int blue = upsampled(it, 1, x, y) - 128, red = upsampled(it, 2, x, y) - 128;
  return {clamp_byte(luma + ((91881 * red + half) >> 16)),
          clamp_byte(luma + ((half - 22554 * blue - 46802 * red) >> 16)),
          clamp_byte(luma + ((116130 * blue + half) >> 16))};
}

constexpr int kUnusedBits = 6;

DEVICE int ten_bit_luma(const Conversion& it, int x, int y) {
  return __ldg(reinterpret_cast<const uint16_t*>(it.planes[0].at(x, y))) >> kUnusedBits;
}

DEVICE int ten_bit_chroma(const Conversion& it, int plane, int x, int y) {
  return chroma_at<uint16_t>(it, plane, x, y) >> kUnusedBits;
}

// As a byte, at the middle of a pair of pixels. See `interpolate` in cpu/ten_bits.cpp.
DEVICE int interpolated(const Conversion& it, int plane, int x, int y) {
  const int down = it.colours.is_top ? (y & 1) * 2 : 1, across = it.colours.is_left;
  const int own = y >> 1, other = own + 2 * (y & 1) - 1;
  const auto in_column = [&](int column) {
    return (4 - down) * ten_bit_chroma(it, plane, column, own) +
           down * ten_bit_chroma(it, plane, column, other);
  };
  return min(((4 - across) * in_column(x >> 1) + across * in_column((x >> 1) + 1) + 32) >> 6, 255);
}

DEVICE Levels from_p010(const Conversion& it, int x, int y) {
  const TenBitColours& colours = it.colours;
  const int luma = (ten_bit_luma(it, x, y) + 2) >> 2;
  const int u = interpolated(it, 1, x, y), v = interpolated(it, 2, x, y);
  const auto level = [&](int moved) -> int {
    return clamp_byte(colours.is_full_range ? luma + moved : stretched(luma + moved));
  };
  return {level(steps(v, colours.red_v)),
          level(steps(u, colours.green_u) + steps(v, colours.green_v)),
          level(steps(u, colours.blue_u))};
}

DEVICE Levels by_matrix(const Conversion& it, int x, int y) {
  const int luma = ten_bit_luma(it, x, y);
  const int u = ten_bit_chroma(it, 1, x >> 1, y >> 1), v = ten_bit_chroma(it, 2, x >> 1, y >> 1);
  const auto level = [&](const int (&row)[4]) {
    return min(max((row[0] * luma + row[1] * u + row[2] * v + row[3]) >> 14, 0), kTenBits);
  };
  return {level(it.matrix[0]), level(it.matrix[1]), level(it.matrix[2])};
}

// See Note [Colour tables].
DEVICE Levels by_tables(const Conversion& it, Levels levels) {
  const int count = it.coding == Coding::kJpeg ? 256 : kTenBits + 1;
  const float* red = it.shares + 4 * levels.red;
  const float* green = it.shares + 4 * (count + levels.green);
  const float* blue = it.shares + 4 * (2 * count + levels.blue);
  const auto light = [&](int c) { return __ldg(red + c) + __ldg(green + c) + __ldg(blue + c); };
  const auto step_of = [](float value) { return to_bits(value, Element::kFloat32) >> 16; };
  const float gain = it.gains ? __ldg(it.gains + step_of(light(3))) : 1;
  const auto level = [&](int c) -> int { return __ldg(it.bytes + step_of(light(c) * gain)); };
  return {level(0), level(1), level(2)};
}

// Four pixels of a row, as a word of each plane. The pitch has room for those past its end.
DEVICE void convert_four(const Conversion& it, int left, int y) {
  uint32_t red = 0, green = 0, blue = 0;
#pragma unroll 1
  for (int n = 0; n < 4; ++n) {
    const int x = min(left + n, it.width - 1);
    Levels levels = it.coding == Coding::kJpeg   ? from_jpeg(it, x, y)
                    : it.coding == Coding::kP010 ? from_p010(it, x, y)
                                                 : by_matrix(it, x, y);
    if (it.shares) levels = by_tables(it, levels);
    red |= uint32_t(levels.red) << 8 * n;
    green |= uint32_t(levels.green) << 8 * n;
    blue |= uint32_t(levels.blue) << 8 * n;
  }
  const int64_t pitch = kept_pitch(it.width), plane = pitch * it.height;
  uint8_t* at = it.rgb + y * pitch + left;
  __stcg(reinterpret_cast<uint32_t*>(at), red);
  __stcg(reinterpret_cast<uint32_t*>(at + plane), green);
  __stcg(reinterpret_cast<uint32_t*>(at + 2 * plane), blue);
}

}  // namespace pyvlpre::cuda
