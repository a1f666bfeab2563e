// Operations on four bytes at once. The first is the lowest.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#define DEVICE __device__ __forceinline__

namespace pyvlpre::cuda {

// sum + signed weights . unsigned bytes. CUDA's intrinsics do not offer these mixed forms. A host
// build supplies its own.
#ifdef __CUDACC__
DEVICE uint32_t dot_low_two(uint32_t weights, uint32_t bytes, uint32_t sum) {
  asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  return sum;
}
DEVICE uint32_t dot_high_two(uint32_t weights, uint32_t bytes, uint32_t sum) {
  asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  return sum;
}
DEVICE uint32_t dot_four(uint32_t weights, uint32_t bytes, uint32_t sum) {
  asm("dp4a.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  return sum;
}
// Clamps each to a byte, and gives `rest` << 16 | high << 8 | low.
DEVICE uint32_t push_clamped(int high, int low, uint32_t rest) {
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(rest) : "r"(high), "r"(low));
  return rest;
}
#endif

DEVICE uint32_t pack_clamped(const int (&values)[4]) {
  return push_clamped(values[1], values[0], push_clamped(values[3], values[2], 0));
}

DEVICE uint32_t reversed(uint32_t bytes) { return __byte_perm(bytes, 0, 0x0123); }

// Byte j of w[i] and byte i of w[j] change places.
DEVICE void transpose(uint32_t (&w)[4]) {
  const uint32_t a = __byte_perm(w[0], w[1], 0x5140), b = __byte_perm(w[2], w[3], 0x5140);
  const uint32_t c = __byte_perm(w[0], w[1], 0x7362), d = __byte_perm(w[2], w[3], 0x7362);
  w[0] = __byte_perm(a, b, 0x5410);
  w[1] = __byte_perm(a, b, 0x7632);
  w[2] = __byte_perm(c, d, 0x5410);
  w[3] = __byte_perm(c, d, 0x7632);
}

// Words at any alignment. It may read up to three bytes on either side of them.
template <int kCount>
DEVICE void load_words(const uint8_t* at, uint32_t* words) {
  const unsigned skew = reinterpret_cast<uintptr_t>(at) % 4;
  const auto* aligned = reinterpret_cast<const uint32_t*>(at - skew);
  uint32_t loaded[kCount + 1];
#pragma unroll
  for (int i = 0; i < kCount; ++i) loaded[i] = __ldg(aligned + i);
  loaded[kCount] = skew ? __ldg(aligned + kCount) : 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) words[i] = __funnelshift_r(loaded[i], loaded[i + 1], 8 * skew);
}

}  // namespace pyvlpre::cuda
