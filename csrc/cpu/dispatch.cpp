#include <algorithm>
#include <stdexcept>

#include "cpu/kernels.h"

namespace pyvlpre::cpu {

const std::vector<const Kernels*>& available_kernels() {
  static const std::vector<const Kernels*> available = [] {
    std::vector<const Kernels*> found;
#ifdef __x86_64__
    // Every processor with these two also has the half-precision conversions that the kernels use.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
        if (reads_quads()) found.push_back(&kVnniKernels);
        found.push_back(&kAvx512Kernels);
      }
      found.push_back(&kAvx2Kernels);
    }
#endif
#ifdef __aarch64__
    found.push_back(&kNeonKernels);
#endif
    found.push_back(&kScalarKernels);
    return found;
  }();
  return available;
}

const Kernels& kernels_named(const std::string& name) {
  for (const Kernels* kernels : available_kernels()) {
    if (name == kernels->name) return *kernels;
  }
  throw std::invalid_argument("this processor has no instruction set named " + name);
}

// Room for the strip's columns under 16 outputs, with block rounding at both ends; and no fewer
// than 256 columns, which still fit the first-level cache and seldom need moving down.
size_t horizontal_scratch(const Weights& weights, int strip_rows) {
  return std::max<size_t>(weights.widest_block() + 64, 256) * 3 * strip_rows;
}

}  // namespace pyvlpre::cpu
