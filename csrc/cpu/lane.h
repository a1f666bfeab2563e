// One 128-bit lane, which every x86-64 processor has.
#pragma once

#include <emmintrin.h>

#include <cstdint>

#define ALWAYS_INLINE inline __attribute__((always_inline))

namespace pyvlpre::cpu {

ALWAYS_INLINE __m128i load_lane(const uint8_t* at) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
}
ALWAYS_INLINE void store_lane(uint8_t* at, __m128i lane) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(at), lane);
}

}  // namespace pyvlpre::cpu
