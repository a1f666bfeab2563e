// How one channel's bytes become a tensor's elements.
#pragma once

#include <cstdint>

#include "core/job.h"

namespace pyvlpre::cpu {

// A quotient as x * high + x * low, fused. This nearly always rounds as the division does.
struct Reciprocal {
  float high;
  float low;
};

// The table defines the result. Vector gathers are slow, though, so a kernel may compute
// (byte / range - mean) / spread instead, once that is known to give all 256 entries exactly.
struct Mapping {
  const uint32_t* table;
  Element element;  // not uint8
  bool has_formula;
  Reciprocal range;
  float mean;
  Reciprocal spread;
};

Mapping make_mapping(const Table& table, const TableBits& bits, int channel, Element element);

}  // namespace pyvlpre::cpu
