// The two passes for processors with AVX-512 VNNI. See Note [Three limbs]. Only kernels_avx512.cpp
// includes this, after kernels_x86.h.
#pragma once

namespace pyvlpre::cpu {
namespace {

using Words = Sums<true>::Words;

// Adds to each 32-bit sum the products of its four bytes with the four signed bytes at `weights`.
// As assembly, it keeps the compiler from using the extension in the kernels that must do without.
ALWAYS_INLINE void add_products(Words& sums, Vector bytes, const int8_t* weights) {
  Words own = sums;  // GCC keeps an array in memory if assembly writes to an element
  asm("vpdpbusd %2, %1, %0" : "+v"(own) : "v"(bytes), "v"(broadcast_word(weights)));
  sums = own;
}

// One output of one pass, in kCount vectors of 32-bit sums. read(q, v) fetches the inputs that quad
// q weighs. kQuads is the number of quads where the inputs fit in registers, otherwise 0.
template <int kLimbs, int kQuads, int kCount, typename Read>
ALWAYS_INLINE void weigh(const WeightQuad* quads, int num_quads, Vector half, Read read,
                         Words (&sums)[kCount]) {
  for (Words& it : sums) it = Words(half);
  if constexpr (kQuads > 0) {
    Vector inputs[kQuads][kCount];
    for (int q = 0; q < kQuads; ++q) read(q, inputs[q]);
#pragma GCC unroll 3
    for (int limb = kLimbs - 1; limb >= 0; --limb) {
#pragma GCC unroll 4
      for (int q = 0; q < kQuads; ++q) {
        for (int i = 0; i < kCount; ++i) add_products(sums[i], inputs[q][i], quads[q].limbs[limb]);
      }
      for (int i = 0; i < kCount && limb; ++i) sums[i] <<= 8;
    }
  } else {
    Words low[kCount] = {}, middle[kCount] = {};
    int q = 0;
    do {
      Vector inputs[kCount];
      read(q, inputs);
#pragma GCC unroll 6
      for (int i = 0; i < kCount; ++i) {
        add_products(sums[i], inputs[i], quads[q].limbs[kLimbs - 1]);
        add_products(low[i], inputs[i], quads[q].limbs[0]);
        if constexpr (kLimbs == 3) add_products(middle[i], inputs[i], quads[q].limbs[1]);
      }
    } while (++q < num_quads);
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kLimbs == 3) sums[i] = (sums[i] << 8) + middle[i];
      sums[i] = (sums[i] << 8) + low[i];
    }
  }
}

// Half of the last place, as it enters the highest limb's sum.
ALWAYS_INLINE Vector rounding(const Quads& quads) {
  return MM(set1_epi32)(1 << (quads.shift - 1 - 8 * (quads.num_limbs - 1)));
}

ALWAYS_INLINE Vector shifted_to_16_bits(Words first, Words second, Vector shift) {
  return MM(packs_epi32)(MM(srav_epi32)(Vector(first), shift),
                         MM(srav_epi32)(Vector(second), shift));
}

template <int kLimbs, int kQuads>
void vertical_in_quads_with(const uint8_t* const* rows, const Weights& weights, int y, int bytes,
                            Upcoming upcoming, uint8_t* __restrict out) {
  Prefetcher prefetcher(upcoming, bytes / kBytes);
  const Quads& all = weights.quads();
  const Vector shift = MM(set1_epi32)(all.shift), half = rounding(all);
  const WeightQuad* quads = all.of(y);
  const int count = weights.taps().count[y];
  for (int next = 0; next < bytes; next += kBytes) {
    const ptrdiff_t x = std::min(next, bytes - kBytes);
    if constexpr (kQuads == 0) prefetcher.step();
    const auto read = [&](int q, Vector(&v)[4]) __attribute__((always_inline)) {
      const uint8_t* const* four = rows + 4 * q;
      const Vector a = load(four[0] + x), b = load(four[1] + x);
      const Vector left = MM(unpacklo_epi8)(a, b), right = MM(unpackhi_epi8)(a, b);
      const Vector c = load(four[2] + x), d = load(four[3] + x);
      const Vector lower_left = MM(unpacklo_epi8)(c, d), lower_right = MM(unpackhi_epi8)(c, d);
      v[0] = MM(unpacklo_epi16)(left, lower_left);
      v[1] = MM(unpackhi_epi16)(left, lower_left);
      v[2] = MM(unpacklo_epi16)(right, lower_right);
      v[3] = MM(unpackhi_epi16)(right, lower_right);
    };
    Words sums[4];
    weigh<kLimbs, kQuads>(quads, (count + 3) / 4, half, read, sums);
    store(out + x, MM(packus_epi16)(shifted_to_16_bits(sums[0], sums[1], shift),
                                    shifted_to_16_bits(sums[2], sums[3], shift)));
  }
}

template <int kLimbs>
auto vertical_in_quads_for(int count) {
  if (count <= 4) return vertical_in_quads_with<kLimbs, 1>;
  if (count <= 8) return vertical_in_quads_with<kLimbs, 2>;
  return vertical_in_quads_with<kLimbs, 0>;
}

void vertical_in_quads(const uint8_t* const* rows, const Weights& weights, int y, int bytes,
                       Upcoming upcoming, uint8_t* out) {
  if (bytes < kBytes) return kNarrower.vertical(rows, weights, y, bytes, upcoming, out);
  const int count = weights.taps().count[y];
  const auto kernel = weights.quads().num_limbs == 3 ? vertical_in_quads_for<3>(count)
                                                     : vertical_in_quads_for<2>(count);
  kernel(rows, weights, y, bytes, upcoming, out);
}

// In each 128-bit lane, 32-bit word j of v[i] and word i of v[j] change places.
ALWAYS_INLINE void transpose_quads(Vector* v) {
  const Vector a = MM(unpacklo_epi32)(v[0], v[1]), b = MM(unpacklo_epi32)(v[2], v[3]);
  const Vector c = MM(unpackhi_epi32)(v[0], v[1]), d = MM(unpackhi_epi32)(v[2], v[3]);
  v[0] = MM(unpacklo_epi64)(a, b);
  v[1] = MM(unpackhi_epi64)(a, b);
  v[2] = MM(unpacklo_epi64)(c, d);
  v[3] = MM(unpackhi_epi64)(c, d);
}

// Four neighbouring columns of a strip: see Note [Transposed strips]. Each channel has two vectors,
//
//     a0 b0 c0 d0 .. a3 b3 c3 d3 | a8 .. d11 | ..    and    a4 .. d7 | a12 .. d15 | ..
struct ColumnQuad {
  static constexpr int kWidth = 4;
  Vector halves[6];

  ALWAYS_INLINE static void from_planar(Vector (&v)[8], int channel, ColumnQuad* out) {
    for (int h = 0; h < 2; ++h) {
      transpose_quads(v + 4 * h);
      for (int q = 0; q < 4; ++q) out[q].halves[2 * channel + h] = v[4 * h + q];
    }
  }

  ALWAYS_INLINE static void from_packed(Vector (&v)[8], ColumnQuad* out) {
    for (int h = 0; h < 2; ++h) {
      transpose_quads(v + 4 * h);
      for (int c = 0; c < 3; ++c) out->halves[2 * c + h] = v[4 * h + c];
    }
  }

  template <int kLimbs>
  static void filter_with(const ColumnQuad* columns, int base, const Weights& weights, int x,
                          int end, Lookahead& lookahead, Vector (*__restrict results)[16]) {
    const Quads& all = weights.quads();
    const Vector shift = MM(set1_epi32)(all.shift), half = rounding(all);
    for (int i = x; i < end; ++i) {
      lookahead.step();
      const int start = weights.taps().first[i] & -kWidth;
      const int count = (weights.taps().end(i) - start + 3) >> 2;
      const ColumnQuad* column = columns + ((start - base) >> 2);
      const auto read = [&](int q, Vector(&v)[6]) __attribute__((always_inline)) {
        for (int h = 0; h < 6; ++h) v[h] = column[q].halves[h];
      };
      Words sums[6];
      if (count == 2) {
        weigh<kLimbs, 2>(all.of(i), count, half, read, sums);
      } else if (count == 3) {
        weigh<kLimbs, 3>(all.of(i), count, half, read, sums);
      } else if (count == 1) {
        weigh<kLimbs, 1>(all.of(i), count, half, read, sums);
      } else {
        weigh<kLimbs, 0>(all.of(i), count, half, read, sums);
      }
      for (int c = 0; c < 3; ++c) {
        results[c][i - x] = shifted_to_16_bits(sums[2 * c], sums[2 * c + 1], shift);
      }
    }
  }

  static auto filter(const Weights& weights) {
    return weights.quads().num_limbs == 3 ? filter_with<3> : filter_with<2>;
  }
};

constexpr Kernels vnni_kernels_called(const char* name) {
  Kernels kernels = kernels_called(name);
  kernels.vertical = vertical_in_quads;
  kernels.horizontal = horizontal<ColumnQuad>;
  return kernels;
}

}  // namespace
}  // namespace pyvlpre::cpu
