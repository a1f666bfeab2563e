// Stands in for CUDA's header, so that a host compiler builds the kernels and their launch as they
// are. See emulator.cpp for how they then run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
inline uint2 make_uint2(uint32_t x, uint32_t y) { return {x, y}; }
inline uint4 make_uint4(uint32_t x, uint32_t y, uint32_t z, uint32_t w) { return {x, y, z, w}; }

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx;

void emulated_barrier(int line);
#define __syncthreads() emulated_barrier(__LINE__)

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }

template <typename T>
T __ldg(const T* address) {
  return *address;
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (shift & 31));
}

// The four PTX instructions of csrc/cuda/bytes.cuh, as the PTX manual defines them.
inline uint32_t dot_low_two(uint32_t weights, uint32_t bytes, uint32_t sum) {
  return sum + int16_t(weights) * uint8_t(bytes) + int16_t(weights >> 16) * uint8_t(bytes >> 8);
}
inline uint32_t dot_high_two(uint32_t weights, uint32_t bytes, uint32_t sum) {
  return dot_low_two(weights, bytes >> 16, sum);
}
inline uint32_t dot_four(uint32_t weights, uint32_t bytes, uint32_t sum) {
  for (int i = 0; i < 32; i += 8) sum += int8_t(weights >> i) * uint8_t(bytes >> i);
  return sum;
}
inline uint32_t push_clamped(int high, int low, uint32_t rest) {
  return rest << 16 | std::clamp(high, 0, 255) << 8 | std::clamp(low, 0, 255);
}

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidDevice,
  cudaErrorLaunchFailure
};
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

cudaError_t cudaSetDevice(int device);
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t error);
cudaError_t emulated_launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  return emulated_launch(*config, [=] { kernel(arguments...); });
}
