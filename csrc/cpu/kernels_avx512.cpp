// The x86 kernels on AVX-512. kernels_avx2.cpp explains each definition.
#ifdef __x86_64__

// GCC 12 warns about the values that its own intrinsics leave undefined on purpose (bug 105593).
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <algorithm>
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/lane.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512vl"))), \
                             apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c,avx512f,avx512bw,avx512vl")
#endif

#define MM(operation) _mm512_##operation

namespace pyvlpre::cpu {
namespace {

using Vector = __m512i;
using Floats = __m512;

constexpr const Kernels& kNarrower = kAvx2Kernels;

ALWAYS_INLINE Vector in_each_lane(__m128i lane) { return _mm512_broadcast_i32x4(lane); }

ALWAYS_INLINE Vector load_lanes(const uint8_t* const* rows, ptrdiff_t offset) {
  Vector value = _mm512_castsi128_si512(load_lane(rows[0] + offset));
  value = _mm512_inserti32x4(value, load_lane(rows[8] + offset), 1);
  value = _mm512_inserti32x4(value, load_lane(rows[16] + offset), 2);
  return _mm512_inserti32x4(value, load_lane(rows[24] + offset), 3);
}
ALWAYS_INLINE void store_lanes(uint8_t* const* rows, ptrdiff_t offset, Vector value) {
  store_lane(rows[0] + offset, _mm512_castsi512_si128(value));
  store_lane(rows[8] + offset, _mm512_extracti32x4_epi32(value, 1));
  store_lane(rows[16] + offset, _mm512_extracti32x4_epi32(value, 2));
  store_lane(rows[24] + offset, _mm512_extracti32x4_epi32(value, 3));
}

ALWAYS_INLINE Vector load_as_16_bits(const uint8_t* at) {
  return _mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at)));
}
ALWAYS_INLINE Vector load_as_32_bits(const uint8_t* at) {
  return _mm512_cvtepu8_epi32(load_lane(at));
}
ALWAYS_INLINE void store_past_cache(uint8_t* at, Vector value) {
  _mm512_stream_si512(reinterpret_cast<Vector*>(at), value);
}
ALWAYS_INLINE Vector look_up(const uint32_t* table, const uint8_t* in) {
  return _mm512_i32gather_epi32(load_as_32_bits(in), table, 4);
}

ALWAYS_INLINE Vector to_16_bits(Vector first, Vector second) {
  return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                  _mm512_packus_epi32(first, second));
}
ALWAYS_INLINE Vector to_float16(Floats first, Floats second) {
  const Vector low = _mm512_castsi256_si512(_mm512_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT));
  return _mm512_inserti64x4(low, _mm512_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT), 1);
}

}  // namespace
}  // namespace pyvlpre::cpu

#include "cpu/kernels_x86.h"

const pyvlpre::cpu::Kernels pyvlpre::cpu::kAvx512Kernels = kernels_called("avx512");

#include "cpu/kernels_vnni.h"

const pyvlpre::cpu::Kernels pyvlpre::cpu::kVnniKernels = vnni_kernels_called("avx512+vnni");

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif  // __x86_64__
