// NEON kernels. Every 64-bit ARM processor has these instructions.
#ifdef __aarch64__

#include <arm_neon.h>

#include <algorithm>
#include <cstring>

#include "cpu/gather.h"
#include "cpu/kernels.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))

namespace pyvlpre::cpu {
namespace {

constexpr int kStripRows = 16;

using Vector = uint8x16_t;

// Sixteen weighted sums. See Note [Two limbs].
template <bool kHighLimb>
class Sums {
 public:
  ALWAYS_INLINE explicit Sums(int shift) : right_shift_(vdupq_n_s32(-shift)) {
    for (int32x4_t& sum : low_) sum = vdupq_n_s32(1 << (shift - 1));
    for (int16x8_t& sum : high_) sum = vdupq_n_s16(0);
  }

  ALWAYS_INLINE void add(Vector first, Vector second, const WeightPair& pair) {
    add(first, pair.low[0], pair.high[0]);
    add(second, pair.low[1], pair.high[1]);
  }

  ALWAYS_INLINE Vector finish() const {
    int16x8_t halves[2];
    for (int h = 0; h < 2; ++h) {
      const int32x4_t left = low_[2 * h], right = low_[2 * h + 1];
      if constexpr (kHighLimb) {  // only Pillow's shift of 22 comes with a high limb
        const int16x8_t upper =
            vuzp2q_s16(vreinterpretq_s16_s32(left), vreinterpretq_s16_s32(right));
        halves[h] = vshrq_n_s16(wrapping_add(upper, high_[h]), kPillowShift - 16);
      } else {
        halves[h] = vqmovn_high_s32(vqmovn_s32(vshlq_s32(left, right_shift_)),
                                    vshlq_s32(right, right_shift_));
      }
    }
    return vqmovun_high_s16(vqmovun_s16(halves[0]), halves[1]);
  }

 private:
  // GCC writes the signed addition as C's, whose overflow is undefined.
  static ALWAYS_INLINE int16x8_t wrapping_add(int16x8_t a, int16x8_t b) {
    return vreinterpretq_s16_u16(vaddq_u16(vreinterpretq_u16_s16(a), vreinterpretq_u16_s16(b)));
  }

  ALWAYS_INLINE void add(Vector bytes, int16_t low, int16_t high) {
    const int16x8_t halves[2] = {vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(bytes))),
                                 vreinterpretq_s16_u16(vmovl_high_u8(bytes))};
    for (int h = 0; h < 2; ++h) {
      low_[2 * h] = vmlal_n_s16(low_[2 * h], vget_low_s16(halves[h]), low);
      low_[2 * h + 1] = vmlal_high_n_s16(low_[2 * h + 1], halves[h], low);
      if constexpr (kHighLimb) high_[h] = vmlaq_n_s16(high_[h], halves[h], high);
    }
  }

  const int32x4_t right_shift_;
  int32x4_t low_[4];
  int16x8_t high_[2];
};

template <bool kHighLimb>
void vertical_with(const uint8_t* const* rows, const Weights& weights, int y, int bytes,
                   uint8_t* __restrict out) {
  const WeightPair* pairs = weights.pairs(y);
  const int num_pairs = weights.num_pairs(y), shift = weights.taps().shift;
  for (int next = 0; next < bytes; next += 16) {
    const ptrdiff_t x = std::min(next, bytes - 16);  // the last vector overlaps the one before
    Sums<kHighLimb> sums(shift);
    for (int p = 0; p < num_pairs; ++p) {
      sums.add(vld1q_u8(rows[2 * p] + x), vld1q_u8(rows[2 * p + 1] + x), pairs[p]);
    }
    vst1q_u8(out + x, sums.finish());
  }
}

void vertical(const uint8_t* const* rows, const Weights& weights, int y, int bytes,
              Upcoming upcoming, uint8_t* out) {
  if (bytes < 16) return kScalarKernels.vertical(rows, weights, y, bytes, upcoming, out);
  const auto kernel = weights.has_high_limb() ? vertical_with<true> : vertical_with<false>;
  kernel(rows, weights, y, bytes, out);
}

// Byte j of v[i] and byte i of v[j] change places. Each round rotates the eight bits that say
// where a byte is, four for the vector and four for the lane, by one.
ALWAYS_INLINE void transpose(Vector (&v)[16]) {
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Vector zipped[16];
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      zipped[2 * i] = vzip1q_u8(v[i], v[i + 8]);
      zipped[2 * i + 1] = vzip2q_u8(v[i], v[i + 8]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) v[i] = zipped[i];
  }
}

// The horizontal pass turns a strip on its side, so that a vector holds the 16 rows of one column
// and shares one weight, as in the vertical pass.
struct Column {
  Vector channels[3];
};

// `size` bytes at `offset` of a row, or a copy padded with zeros where the row ends sooner.
ALWAYS_INLINE const uint8_t* readable(const uint8_t* row, int offset, int size, int row_bytes,
                                      uint8_t (&spare)[64]) {
  if (__builtin_expect(offset + size <= row_bytes, 1)) return row + offset;
  std::memset(spare, 0, sizeof spare);
  std::memcpy(spare, row + offset, row_bytes - offset);
  return spare;
}

// Columns [x, x + 16).
template <int kStep>
void load_columns(const StripIn& in, int x, const Packing& packing, Column* out) {
  Vector planes[4][kStripRows];
  uint8_t spare[64];
  for (int r = 0; r < kStripRows; ++r) {
    const auto pixels = [&](int plane) {
      return readable(in[plane][r], x * kStep, 16 * kStep, packing.row_bytes, spare);
    };
    if constexpr (kStep == 1) {
      for (int c = 0; c < 3; ++c) planes[c][r] = vld1q_u8(pixels(c));
    } else if constexpr (kStep == 3) {
      const uint8x16x3_t apart = vld3q_u8(pixels(0));
      for (int c = 0; c < 3; ++c) planes[c][r] = apart.val[c];
    } else {
      const uint8x16x4_t apart = vld4q_u8(pixels(0));
      for (int c = 0; c < 4; ++c) planes[c][r] = apart.val[c];
    }
  }
  for (int c = 0; c < 3; ++c) {
    Vector v[16];
    for (int r = 0; r < 16; ++r) v[r] = planes[kStep == 1 ? c : packing.offsets[c]][r];
    transpose(v);
    for (int i = 0; i < 16; ++i) out[i].channels[c] = v[i];
  }
}

// Outputs [x, end): results[c][i] holds the rows of output x + i. `columns` begins at input column
// `base`.
template <bool kHighLimb>
void filter_columns(const Column* columns, int base, const Weights& weights, int x, int end,
                    Vector (*__restrict results)[16]) {
  const int shift = weights.taps().shift;
  for (int i = x; i < end; ++i) {
    const Column* column = columns + (weights.start(i) - base);
    const WeightPair* pair = weights.pairs(i);
    Sums<kHighLimb> red(shift), green(shift), blue(shift);
    for (int left = weights.num_pairs(i); left > 0; --left, ++pair, column += 2) {
      red.add(column[0].channels[0], column[1].channels[0], *pair);
      green.add(column[0].channels[1], column[1].channels[1], *pair);
      blue.add(column[0].channels[2], column[1].channels[2], *pair);
    }
    results[0][i - x] = red.finish();
    results[1][i - x] = green.finish();
    results[2][i - x] = blue.finish();
  }
}

void horizontal(const StripIn& in, const Packing& packing, const Weights& weights,
                const Upcoming (&)[3], uint8_t* scratch, const StripOut& out) {
  const Taps& taps = weights.taps();
  const int capacity = static_cast<int>(horizontal_scratch(weights, kStripRows) / sizeof(Column));
  const auto filter = weights.has_high_limb() ? filter_columns<true> : filter_columns<false>;
  const auto load = packing.step == 1   ? load_columns<1>
                    : packing.step == 3 ? load_columns<3>
                                        : load_columns<4>;
  auto* columns = reinterpret_cast<Column*>(scratch);
  int base = weights.start(0), filled = base;  // `columns` holds input columns [base, filled)
  Vector results[3][16] = {};

  for (int x = 0; x < taps.out_size; x += 16) {
    const int end = std::min(x + 16, taps.out_size);
    const int needed = taps.end(end - 1);
    if (needed + 16 - base > capacity) {
      const int keep = std::min(weights.start(x), filled);
      std::memmove(columns, columns + (keep - base), (filled - keep) * sizeof(Column));
      base = keep;
    }
    for (; filled < needed; filled += 16) load(in, filled, packing, columns + (filled - base));
    filter(columns, base, weights, x, end, results);
    for (int c = 0; c < 3; ++c) {
      transpose(results[c]);
      for (int r = 0; r < kStripRows; ++r) vst1q_u8(out[c][r] + x, results[c][r]);
    }
  }
}

void gather(const Plane& plane, int width, int rows, uint8_t* const* out) {
  const auto kernel = plane.x_stride == 3   ? gather_rows<3>
                      : plane.x_stride == 4 ? gather_rows<4>
                                            : kScalarKernels.gather;
  kernel(plane, width, rows, out);
}

ALWAYS_INLINE float32x4_t divide(float32x4_t x, Reciprocal by) {
  return vfmaq_n_f32(vmulq_n_f32(x, by.low), x, by.high);
}

template <Element kElement>
void map_with(const uint8_t* in, int count, Mapping mapping, uint8_t* out) {
  for (int next = 0; next < count; next += 8) {
    const ptrdiff_t i = std::min(next, count - 8);
    const uint16x8_t levels = vmovl_u8(vld1_u8(in + i));
    const uint32x4_t words[2] = {vmovl_u16(vget_low_u16(levels)), vmovl_high_u16(levels)};
    float32x4_t v[2];
    for (int h = 0; h < 2; ++h) {
      const float32x4_t scaled = divide(vcvtq_f32_u32(words[h]), mapping.range);
      v[h] = divide(vsubq_f32(scaled, vdupq_n_f32(mapping.mean)), mapping.spread);
    }
    uint8_t* to = out + i * size_of(kElement);
    if constexpr (kElement == Element::kFloat32) {
      for (int h = 0; h < 2; ++h) vst1q_u8(to + 16 * h, vreinterpretq_u8_f32(v[h]));
    } else if constexpr (kElement == Element::kFloat16) {
      vst1q_u8(to, vreinterpretq_u8_f16(vcvt_high_f16_f32(vcvt_f16_f32(v[0]), v[1])));
    } else {  // ties go up; a table with one is looked up
      const uint16x4_t first = vrshrn_n_u32(vreinterpretq_u32_f32(v[0]), 16);
      vst1q_u8(to, vreinterpretq_u8_u16(vrshrn_high_n_u32(first, vreinterpretq_u32_f32(v[1]), 16)));
    }
  }
}

void map(const uint8_t* in, int count, const Mapping& mapping, Stores, uint8_t* out) {
  if (count < 8 || !mapping.has_formula)
    return kScalarKernels.map(in, count, mapping, Stores::kCached, out);
  const auto compute = mapping.element == Element::kFloat32   ? map_with<Element::kFloat32>
                       : mapping.element == Element::kFloat16 ? map_with<Element::kFloat16>
                                                              : map_with<Element::kBFloat16>;
  compute(in, count, mapping, out);
}

void interleave(const uint8_t* const rgb[3], int count, uint8_t* out) {
  if (count < 16) return kScalarKernels.interleave(rgb, count, out);
  for (int next = 0; next < count; next += 16) {
    const ptrdiff_t i = std::min(next, count - 16);
    const uint8x16x3_t pixels = {
        {vld1q_u8(rgb[0] + i), vld1q_u8(rgb[1] + i), vld1q_u8(rgb[2] + i)}};
    vst3q_u8(out + 3 * i, pixels);
  }
}

}  // namespace

// On ARM, FFmpeg converts video to RGB itself, so the YUV kernel need not be fast.
const Kernels kNeonKernels = {
    "neon", kStripRows,           vertical,  horizontal, gather, kScalarKernels.convert_yuv,
    map,    kScalarKernels.fence, interleave};

}  // namespace pyvlpre::cpu

#endif  // __aarch64__
