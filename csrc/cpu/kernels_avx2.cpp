// The x86 kernels on AVX2. Only the code between the target pragmas may use it, so the file builds
// with ordinary flags and leaks no wide instruction into inline functions that others share.
#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/lane.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

#define MM(operation) _mm256_##operation

namespace pyvlpre::cpu {
namespace {

using Vector = __m256i;
using Floats = __m256;

// For rows shorter than a vector.
constexpr const Kernels& kNarrower = kScalarKernels;

ALWAYS_INLINE Vector in_each_lane(__m128i lane) { return _mm256_broadcastsi128_si256(lane); }

// Lane i is at `offset` in rows[8 * i].
ALWAYS_INLINE Vector load_lanes(const uint8_t* const* rows, ptrdiff_t offset) {
  return _mm256_set_m128i(load_lane(rows[8] + offset), load_lane(rows[0] + offset));
}
ALWAYS_INLINE void store_lanes(uint8_t* const* rows, ptrdiff_t offset, Vector value) {
  store_lane(rows[0] + offset, _mm256_castsi256_si128(value));
  store_lane(rows[8] + offset, _mm256_extracti128_si256(value, 1));
}

ALWAYS_INLINE Vector load_as_16_bits(const uint8_t* at) {
  return _mm256_cvtepu8_epi16(load_lane(at));
}
ALWAYS_INLINE Vector load_as_32_bits(const uint8_t* at) {
  return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(at)));
}
ALWAYS_INLINE void store_past_cache(uint8_t* at, Vector value) {
  _mm256_stream_si256(reinterpret_cast<Vector*>(at), value);
}
// The instruction that gathers is slower than this on Zen 3.
ALWAYS_INLINE Vector look_up(const uint32_t* table, const uint8_t* in) {
  return _mm256_setr_epi32(table[in[0]], table[in[1]], table[in[2]], table[in[3]], table[in[4]],
                           table[in[5]], table[in[6]], table[in[7]]);
}

// All of `first`, then all of `second`.
ALWAYS_INLINE Vector to_16_bits(Vector first, Vector second) {
  return _mm256_permute4x64_epi64(_mm256_packus_epi32(first, second), 0b11'01'10'00);
}
ALWAYS_INLINE Vector to_float16(Floats first, Floats second) {
  return _mm256_set_m128i(_mm256_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT),
                          _mm256_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace
}  // namespace pyvlpre::cpu

#include "cpu/kernels_x86.h"

const pyvlpre::cpu::Kernels pyvlpre::cpu::kAvx2Kernels = kernels_called("avx2");

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif  // __x86_64__
