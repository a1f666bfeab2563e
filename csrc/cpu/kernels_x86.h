// The x86 kernels, for vectors of any number of 128-bit lanes. A file includes this once, after it
// has chosen an instruction set and defined what depends on the width: see kernels_avx2.cpp.
#pragma once

#include "cpu/gather.h"

namespace pyvlpre::cpu {
namespace {

constexpr int kBytes = sizeof(Vector);
constexpr int kStripRows = kBytes / 2;  // eight in each lane

ALWAYS_INLINE Vector load(const void* at) {
  Vector value;
  std::memcpy(&value, at, kBytes);
  return value;
}
ALWAYS_INLINE void store(void* at, Vector value) { std::memcpy(at, &value, kBytes); }
ALWAYS_INLINE Vector broadcast_word(const void* at) {
  int32_t word;
  std::memcpy(&word, at, sizeof word);
  return MM(set1_epi32)(word);
}

// Spreads the fetching of upcoming memory evenly over the steps of a loop.
class Prefetcher {
 public:
  ALWAYS_INLINE Prefetcher(Upcoming upcoming, int steps)
      : data_(upcoming.data), end_(upcoming.bytes), share_(upcoming.bytes / steps + 1) {}

  ALWAYS_INLINE void step() {
    for (due_ = std::min(due_ + share_, end_); done_ < due_; done_ += 64) {
      _mm_prefetch(reinterpret_cast<const char*>(data_ + done_), _MM_HINT_T1);
    }
  }

 private:
  const uint8_t* data_;
  int64_t end_, share_, due_ = 0, done_ = 0;
};

// For the next strip. It steps with the arithmetic, during which the memory would be idle.
class Lookahead {
 public:
  ALWAYS_INLINE Lookahead(const Upcoming (&upcoming)[3], int steps)
      : planes_{{upcoming[0], steps}, {upcoming[1], steps}, {upcoming[2], steps}},
        has_three_(upcoming[1].bytes) {}

  ALWAYS_INLINE void step() {
    planes_[0].step();
    if (has_three_) planes_[1].step(), planes_[2].step();
  }

 private:
  Prefetcher planes_[3];
  const bool has_three_;
};

// One weighted sum for each row of a strip. See Note [Two limbs].
template <bool kHighLimb>
struct Sums {
  // With the intrinsics' own type, GCC copies every sum between registers in each iteration.
  using Words = uint32_t __attribute__((vector_size(kBytes)));
  using Halves = uint16_t __attribute__((vector_size(kBytes)));
  Words low[2];
  Halves high;

  ALWAYS_INLINE void reset(Vector half) {
    low[0] = low[1] = Words(half);
    high = Halves{};
  }

  // `bytes` holds, for each sum, the two inputs that `pair` weighs.
  ALWAYS_INLINE void add(Vector bytes, const WeightPair& pair) {
    const Vector zero = {};
    const Vector weights = broadcast_word(pair.low);
    low[0] += Words(MM(madd_epi16)(MM(unpacklo_epi8)(bytes, zero), weights));
    low[1] += Words(MM(madd_epi16)(MM(unpackhi_epi8)(bytes, zero), weights));
    if constexpr (kHighLimb) high += Halves(MM(maddubs_epi16)(bytes, broadcast_word(pair.high)));
  }

  // The shifted sums as signed 16-bit numbers, not yet clamped. Only Pillow's shift of 22 comes
  // with a high limb.
  ALWAYS_INLINE Vector finish(Vector shift) const {
    if constexpr (kHighLimb) {
      const Vector upper = MM(packus_epi32)(Vector(low[0] >> 16), Vector(low[1] >> 16));
      return MM(srai_epi16)(Vector(Halves(upper) + high), kPillowShift - 16);
    }
    return MM(packs_epi32)(MM(srav_epi32)(Vector(low[0]), shift),
                           MM(srav_epi32)(Vector(low[1]), shift));
  }
};

// kPairs is the number of weight pairs where it is small enough to unroll, otherwise 0.
template <bool kHighLimb, int kPairs>
void vertical_with(const uint8_t* const* rows, const Weights& weights, int y, int bytes,
                   Upcoming upcoming, uint8_t* __restrict out) {
  Prefetcher prefetcher(upcoming, bytes / kBytes);
  const Vector shift = MM(set1_epi32)(weights.taps().shift);
  const Vector half = MM(set1_epi32)(1 << (weights.taps().shift - 1));
  const WeightPair* pairs = weights.pairs(y);
  const int num_pairs = kPairs ? kPairs : weights.num_pairs(y);
  for (int next = 0; next < bytes; next += kBytes) {
    const ptrdiff_t x = std::min(next, bytes - kBytes);  // the last vector overlaps the one before
    if constexpr (kPairs == 0) prefetcher.step();
    Sums<kHighLimb> left, right;
    left.reset(half);
    right.reset(half);
    for (int p = 0; p < num_pairs; ++p) {
      const Vector upper = load(rows[2 * p] + x);
      const Vector lower = load(rows[2 * p + 1] + x);
      left.add(MM(unpacklo_epi8)(upper, lower), pairs[p]);
      right.add(MM(unpackhi_epi8)(upper, lower), pairs[p]);
    }
    store(out + x, MM(packus_epi16)(left.finish(shift), right.finish(shift)));
  }
}

template <bool kHighLimb>
auto vertical_for(int num_pairs) {
  if (num_pairs == 2) return vertical_with<kHighLimb, 2>;
  if (num_pairs == 3) return vertical_with<kHighLimb, 3>;
  return vertical_with<kHighLimb, 0>;
}

void vertical(const uint8_t* const* rows, const Weights& weights, int y, int bytes,
              Upcoming upcoming, uint8_t* out) {
  if (bytes < kBytes) return kNarrower.vertical(rows, weights, y, bytes, upcoming, out);
  const int num_pairs = weights.num_pairs(y);
  const auto kernel =
      weights.has_high_limb() ? vertical_for<true>(num_pairs) : vertical_for<false>(num_pairs);
  kernel(rows, weights, y, bytes, upcoming, out);
}

// In each 128-bit lane, word j of v[i] and word i of v[j] change places.
ALWAYS_INLINE void transpose_words(Vector (&v)[8]) {
  Vector a[8], b[8];
  for (int i = 0; i < 4; ++i) {
    a[i] = MM(unpacklo_epi16)(v[2 * i], v[2 * i + 1]);
    a[i + 4] = MM(unpackhi_epi16)(v[2 * i], v[2 * i + 1]);
  }
  for (int i = 0; i < 4; ++i) {
    b[2 * i] = MM(unpacklo_epi32)(a[2 * i], a[2 * i + 1]);
    b[2 * i + 1] = MM(unpackhi_epi32)(a[2 * i], a[2 * i + 1]);
  }
  for (int i = 0; i < 4; ++i) {
    const int from = i / 2 * 4 + i % 2;
    v[2 * i] = MM(unpacklo_epi64)(b[from], b[from + 2]);
    v[2 * i + 1] = MM(unpackhi_epi64)(b[from], b[from + 2]);
  }
}

// a0 .. a7 b0 .. b7  ->  a0 b0 a1 b1 .. a7 b7, in each lane.
ALWAYS_INLINE Vector zip_halves(Vector bytes) {
  const __m128i order = _mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15);
  return MM(shuffle_epi8)(bytes, in_each_lane(order));
}

// Sixteen bytes at `offset` of each row of a strip: v[r] = row r | row r + 8 | ..
ALWAYS_INLINE void load_block(const uint8_t* const* rows, int offset, int row_bytes,
                              Vector (&v)[8]) {
  if (__builtin_expect(offset + 16 <= row_bytes, 1)) {
    for (int r = 0; r < 8; ++r) v[r] = load_lanes(rows + r, offset);
    return;
  }
  uint8_t tail[kStripRows][16] = {};
  const uint8_t* tails[kStripRows];
  for (int r = 0; r < kStripRows; ++r) {
    std::memcpy(tail[r], rows[r] + offset, row_bytes - offset);
    tails[r] = tail[r];
  }
  for (int r = 0; r < 8; ++r) v[r] = load_lanes(tails + r, 0);
}

// Note [Transposed strips]
// The horizontal pass turns a strip on its side, so that a vector spans rows and shares one pair
// of weights, as in the vertical pass. Two neighbouring columns a and b of one channel become
//
//     a0 b0 a1 b1 .. a7 b7 | a8 b8 .. a15 b15 | ..        (digits are rows)
//
// and the three channels of a column pair follow each other.
struct ColumnPair {
  static constexpr int kWidth = 2;
  Vector channels[3];

  // From 16 columns of one channel, as load_block gives them.
  ALWAYS_INLINE static void from_planar(Vector (&v)[8], int channel, ColumnPair* out) {
    transpose_words(v);
    for (int p = 0; p < 8; ++p) out[p].channels[channel] = v[p];
  }

  // From 4 columns of all channels, in their grouping_order.
  ALWAYS_INLINE static void from_packed(Vector (&v)[8], ColumnPair* out) {
    transpose_words(v);
    for (int i = 0; i < 6; ++i) out[i / 3].channels[i % 3] = v[i];
  }

  // Outputs [x, end) as 16-bit numbers: results[c][i] holds the rows of output x + i. `columns`
  // begins at input column `base`.
  template <bool kHighLimb>
  static void filter_with(const ColumnPair* columns, int base, const Weights& weights, int x,
                          int end, Lookahead& lookahead, Vector (*__restrict results)[16]) {
    const Vector shift = MM(set1_epi32)(weights.taps().shift);
    const Vector half = MM(set1_epi32)(1 << (weights.taps().shift - 1));
    for (int i = x; i < end; ++i) {
      lookahead.step();
      const ColumnPair* column = columns + ((weights.start(i) - base) >> 1);
      const WeightPair* pair = weights.pairs(i);
      const WeightPair* const stop = pair + weights.num_pairs(i);
      Sums<kHighLimb> sums[3];
      for (int c = 0; c < 3; ++c) {
        sums[c].reset(half);
        sums[c].add(column->channels[c], *pair);
      }
      while (++pair != stop) {
        ++column;
        for (int c = 0; c < 3; ++c) sums[c].add(column->channels[c], *pair);
      }
      for (int c = 0; c < 3; ++c) results[c][i - x] = sums[c].finish(shift);
    }
  }

  static auto filter(const Weights& weights) {
    return weights.has_high_limb() ? filter_with<true> : filter_with<false>;
  }
};

// For a width of 2:  R0 G0 B0 (X) R1 G1 B1 (X) R2 ..  ->  R0 R1 G0 G1 B0 B1 R2 R3 G2 G3 B2 B3
Vector grouping_order(const Packing& packing, int width) {
  uint8_t order[16] = {};
  for (int i = 0; i < 12; ++i) {
    const int pixel = i / (3 * width) * width + i % width;
    order[i] = pixel * packing.step + packing.offsets[i / width % 3];
  }
  return in_each_lane(load_lane(order));
}

// Columns [x, x + 16).
template <typename Group>
void transpose_planar(const StripIn& in, int x, int row_bytes, Group* out) {
  for (int c = 0; c < 3; ++c) {
    Vector v[8];
    load_block(in[c], x, row_bytes, v);
    Group::from_planar(v, c, out);
  }
}

// Columns [x, x + 4).
template <typename Group>
ALWAYS_INLINE void transpose_packed(const StripIn& in, int x, const Packing& packing, Vector order,
                                    Group* out) {
  Vector v[8];
  load_block(in[0], x * packing.step, packing.row_bytes, v);
  for (Vector& row : v) row = MM(shuffle_epi8)(row, order);
  Group::from_packed(v, out);
}

// `Group` is ColumnPair, or its like for another number of columns.
template <typename Group>
void horizontal(const StripIn& in, const Packing& packing, const Weights& weights,
                const Upcoming (&upcoming)[3], uint8_t* scratch, const StripOut& out) {
  constexpr int kWidth = Group::kWidth;
  const Taps& taps = weights.taps();
  const int capacity =
      static_cast<int>(horizontal_scratch(weights, kStripRows) / sizeof(Group)) * kWidth;
  const Vector order = grouping_order(packing, kWidth);
  const auto filter = Group::filter(weights);
  auto* columns = reinterpret_cast<Group*>(scratch);
  int base = taps.first[0] & -kWidth, filled = base;  // `columns` holds columns [base, filled)
  Vector results[3][16] = {};
  Lookahead lookahead(upcoming, taps.out_size);

  for (int x = 0; x < taps.out_size; x += 16) {
    const int end = std::min(x + 16, taps.out_size);
    const int needed = taps.end(end - 1);
    if (needed + 16 - base > capacity) {
      const int keep = std::min(taps.first[x] & -kWidth, filled);
      std::memmove(columns, columns + (keep - base) / kWidth,
                   (filled - keep) / kWidth * sizeof(Group));
      base = keep;
    }
    if (packing.step == 1) {
      for (; filled < needed; filled += 16) {
        transpose_planar(in, filled, packing.row_bytes, columns + (filled - base) / kWidth);
      }
    } else {
      for (; filled < needed; filled += 4) {
        transpose_packed(in, filled, packing, order, columns + (filled - base) / kWidth);
      }
    }
    filter(columns, base, weights, x, end, lookahead, results);
    for (int c = 0; c < 3; ++c) {
      Vector v[8];
      for (int p = 0; p < 8; ++p) {
        v[p] = zip_halves(MM(packus_epi16)(results[c][2 * p], results[c][2 * p + 1]));
      }
      transpose_words(v);
      for (int r = 0; r < 8; ++r) store_lanes(out[c] + r, x, v[r]);
    }
  }
}

// A quarter-turned plane, whose columns are contiguous: a whole strip, at least 16 wide.
void gather_turned(const Plane& plane, int width, uint8_t* const* out) {
  const int flip = plane.y_stride < 0 ? kStripRows - 1 : 0;
  uint8_t* rows[kStripRows];
  for (int r = 0; r < kStripRows; ++r) rows[r] = out[r ^ flip];
  for (int next = 0; next < width; next += 16) {
    const int x = std::min(next, width - 16);
    Vector v[8];
    for (int p = 0; p < 8; ++p) {
      v[p] = load_as_16_bits(plane.at(x + 2 * p, flip)) |
             MM(slli_epi16)(load_as_16_bits(plane.at(x + 2 * p + 1, flip)), 8);
    }
    transpose_words(v);
    for (int r = 0; r < 8; ++r) store_lanes(rows + r, x, v[r]);
  }
}

void gather(const Plane& plane, int width, int rows, uint8_t* const* out) {
  switch (plane.x_stride) {
    case -1:
      return gather_rows<-1>(plane, width, rows, out);
    case 1:
      return gather_rows<1>(plane, width, rows, out);
    case 2:
      return gather_rows<2>(plane, width, rows, out);
    case 3:
      return gather_rows<3>(plane, width, rows, out);
    case 4:
      return gather_rows<4>(plane, width, rows, out);
    case -3:
    case -4:  // the compiler finds no shuffles for these
      gather({plane.at(width - 1, 0), -plane.x_stride, plane.y_stride}, width, rows, out);
      for (int y = 0; y < rows; ++y) std::reverse(out[y], out[y] + width);
      return;
  }
  if ((plane.y_stride == 1 || plane.y_stride == -1) && rows == kStripRows && width >= 16) {
    return gather_turned(plane, width, out);
  }
  kNarrower.gather(plane, width, rows, out);
}

// 8 * byte - offset, for bytes already widened to 16 bits.
ALWAYS_INLINE Vector centred(Vector words, int16_t offset) {
  return MM(sub_epi16)(MM(slli_epi16)(words, 3), MM(set1_epi16)(offset));
}
ALWAYS_INLINE Vector scaled(Vector words, int16_t factor) {
  return MM(mulhi_epi16)(words, MM(set1_epi16)(factor));
}

void convert_yuv(const uint8_t* const yuv[3], int width, const YuvMatrix& matrix,
                 uint8_t* const rgb[3]) {
  if (width < kBytes) return kNarrower.convert_yuv(yuv, width, matrix, rgb);
  const YuvMatrix m = matrix;
  const uint8_t* const in[3] = {yuv[0], yuv[1], yuv[2]};
  uint8_t* const out[3] = {rgb[0], rgb[1], rgb[2]};
  for (int next = 0; next < width; next += kBytes) {
    const int x = std::min(next, width - kBytes);
    // Even and odd pixels are kept apart, since each pair shares its chroma.
    const Vector y = load(in[0] + x);
    const Vector even = scaled(centred(y & MM(set1_epi16)(255), m.black), m.luma);
    const Vector odd = scaled(centred(MM(srli_epi16)(y, 8), m.black), m.luma);
    const Vector u = centred(load_as_16_bits(in[1] + x / 2), 1024);
    const Vector v = centred(load_as_16_bits(in[2] + x / 2), 1024);
    const Vector chroma[3] = {scaled(v, m.red_v),
                              MM(add_epi16)(scaled(u, m.green_u), scaled(v, m.green_v)),
                              scaled(u, m.blue_u)};
    for (int c = 0; c < 3; ++c) {
      store(out[c] + x, zip_halves(MM(packus_epi16)(MM(add_epi16)(even, chroma[c]),
                                                    MM(add_epi16)(odd, chroma[c]))));
    }
  }
}

ALWAYS_INLINE Floats divide(Floats x, Reciprocal by) {
  return MM(fmadd_ps)(x, MM(set1_ps)(by.high), MM(mul_ps)(x, MM(set1_ps)(by.low)));
}

// Table entries, or float32 values.
template <bool kFormula>
ALWAYS_INLINE Vector map_to_32_bits(const uint8_t* in, const Mapping& mapping) {
  if constexpr (!kFormula) return look_up(mapping.table, in);
  const Floats scaled = divide(MM(cvtepi32_ps)(load_as_32_bits(in)), mapping.range);
  return Vector(divide(MM(sub_ps)(scaled, MM(set1_ps)(mapping.mean)), mapping.spread));
}

template <Element kElement, bool kFormula>
ALWAYS_INLINE Vector map_to_16_bits(const uint8_t* in, const Mapping& mapping) {
  Vector v[2] = {map_to_32_bits<kFormula>(in, mapping),
                 map_to_32_bits<kFormula>(in + kBytes / 4, mapping)};
  if constexpr (kFormula && kElement == Element::kFloat16)
    return to_float16(Floats(v[0]), Floats(v[1]));
  if constexpr (kFormula && kElement == Element::kBFloat16) {
    // Ties go up. A table that has one is looked up.
    for (Vector& it : v) it = MM(srli_epi32)(MM(add_epi32)(it, MM(set1_epi32)(0x8000)), 16);
  }
  return to_16_bits(v[0], v[1]);
}

// The vector's lanes from `first` on.
ALWAYS_INLINE void stream_lanes(uint8_t* at, Vector value, int first) {
  __m128i lanes[kBytes / 16];
  std::memcpy(lanes, &value, kBytes);
  for (int i = 0; i < kBytes / 16; ++i) {
    if (i >= first) _mm_stream_si128(reinterpret_cast<__m128i*>(at) + i, lanes[i]);
  }
}

template <Element kElement, bool kFormula>
void map_with(const uint8_t* in, int count, Mapping mapping, Stores stores, uint8_t* out) {
  constexpr int kElementSize = size_of(kElement);
  constexpr int kCount = kBytes / kElementSize;
  constexpr auto map_vector =
      kElementSize == 4 ? map_to_32_bits<kFormula> : map_to_16_bits<kElement, kFormula>;
  const ptrdiff_t last = count - kCount;
  ptrdiff_t i = 0;
  if (stores == Stores::kApart) {
    for (; i < count; i += kCount) {
      store_past_cache(out + i * kElementSize, map_vector(in + i, mapping));
    }
  } else if (stores == Stores::kInOrder) {
    for (; i < last; i += kCount) {
      stream_lanes(out + i * kElementSize, map_vector(in + i, mapping), 0);
    }
    stream_lanes(out + last * kElementSize, map_vector(in + last, mapping),
                 static_cast<int>(i - last) * kElementSize / 16);
  } else {
    for (; i < last; i += kCount) store(out + i * kElementSize, map_vector(in + i, mapping));
    store(out + last * kElementSize, map_vector(in + last, mapping));
  }
}

// Only whole cache lines pay for bypassing the cache, whether one call fills them or the next.
void map(const uint8_t* in, int count, const Mapping& mapping, Stores stores, uint8_t* out) {
  const int bytes = count * size_of(mapping.element);
  if (bytes < kBytes) return kNarrower.map(in, count, mapping, Stores::kCached, out);
  const uintptr_t ends = reinterpret_cast<uintptr_t>(out) | bytes;
  if (stores == Stores::kInOrder && ends % 64 == 0) stores = Stores::kApart;
  if (ends % (stores == Stores::kInOrder ? 16 : 64) != 0) stores = Stores::kCached;
  if (!mapping.has_formula) {
    const auto read = mapping.element == Element::kFloat32 ? map_with<Element::kFloat32, false>
                                                           : map_with<Element::kFloat16, false>;
    return read(in, count, mapping, stores, out);
  }
  const auto compute = mapping.element == Element::kFloat32   ? map_with<Element::kFloat32, true>
                       : mapping.element == Element::kFloat16 ? map_with<Element::kFloat16, true>
                                                              : map_with<Element::kBFloat16, true>;
  compute(in, count, mapping, stores, out);
}

void fence() { _mm_sfence(); }

void interleave(const uint8_t* const rgb[3], int count, uint8_t* __restrict out) {
  const uint8_t *r = rgb[0], *g = rgb[1], *b = rgb[2];
  for (ptrdiff_t i = 0; i < count; ++i) {
    out[3 * i] = r[i];
    out[3 * i + 1] = g[i];
    out[3 * i + 2] = b[i];
  }
}

constexpr Kernels kernels_called(const char* name) {
  return {name, kStripRows, vertical,  horizontal<ColumnPair>, gather, convert_yuv,
          map,  fence,      interleave};
}

}  // namespace
}  // namespace pyvlpre::cpu
