#include "cpu/mapping.h"

#include <cstring>
#include <numeric>

#include "cpu/kernels.h"

namespace pyvlpre::cpu {
namespace {

Reciprocal reciprocal(float divisor) {
  const double exact = 1.0 / divisor;
  const auto high = static_cast<float>(exact);
  return {high, static_cast<float>(exact - high)};
}

bool gives_the_table(const Mapping& mapping) {
  uint8_t levels[256], expected[1024], computed[1024];
  std::iota(levels, levels + 256, uint8_t{0});
  kScalarKernels.map(levels, 256, mapping, Stores::kCached, expected);
  for (const Kernels* kernels : available_kernels()) {
    kernels->map(levels, 256, mapping, Stores::kCached, computed);
    if (std::memcmp(computed, expected, 256 * size_of(mapping.element)) != 0) return false;
  }
  return true;
}

}  // namespace

Mapping make_mapping(const Table& table, const TableBits& bits, int channel, Element element) {
  Mapping mapping{bits[channel].data(),
                  element,
                  true,
                  reciprocal(table.range),
                  table.mean[channel],
                  reciprocal(table.spread[channel])};
  mapping.has_formula = gives_the_table(mapping);
  return mapping;
}

}  // namespace pyvlpre::cpu
