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
  kScalarKernels.map(levels, 256, mapping, false, expected);
  for (const Kernels* kernels : available_kernels()) {
    kernels->map(levels, 256, mapping, false, computed);
    if (std::memcmp(computed, expected, 256 * mapping.element_size) != 0) return false;
  }
  return true;
}

}  // namespace

Mapping make_mapping(const Table& table, int channel, int element_size) {
  using Method = Mapping::Method;
  Mapping mapping{
      table.entries[channel].data(), element_size,        Method::kTable,
      reciprocal(table.range),       table.mean[channel], reciprocal(table.spread[channel])};
  for (Method method : {Method::kFloat32, Method::kFloat16, Method::kBFloat16}) {
    mapping.method = method;
    if ((method == Method::kFloat32) == (element_size == 4) && gives_the_table(mapping)) {
      return mapping;
    }
  }
  mapping.method = Method::kTable;
  return mapping;
}

}  // namespace pyvlpre::cpu
