#include "cpu/float_kernels.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace pyvlpre::cpu {
namespace {

namespace portable {

using Floats = float __attribute__((vector_size(16)));

PYVLPRE_INLINE Floats fused(Floats values, float weight, Floats sums) {
  return Floats{std::fma(values[0], weight, sums[0]), std::fma(values[1], weight, sums[1]),
                std::fma(values[2], weight, sums[2]), std::fma(values[3], weight, sums[3])};
}

#include "cpu/float_vectors.h"

}  // namespace portable

#ifdef __x86_64__
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif

namespace avx2 {

using Floats = float __attribute__((vector_size(32)));

PYVLPRE_INLINE Floats fused(Floats values, float weight, Floats sums) {
  return _mm256_fmadd_ps(values, _mm256_set1_ps(weight), sums);
}

#include "cpu/float_vectors.h"

}  // namespace avx2

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif
#endif  // __x86_64__

}  // namespace

const FloatKernels& float_kernels_for([[maybe_unused]] const Kernels& kernels) {
#ifdef __x86_64__
  if (&kernels != &kScalarKernels) return avx2::kKernels;
#endif
  return portable::kKernels;
}

}  // namespace pyvlpre::cpu
