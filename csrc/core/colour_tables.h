// What a conversion to sRGB is given, and its checks. See Note [Colour tables].
#pragma once

#include <array>
#include <cstdlib>

#include "core/check.h"
#include "core/colours.h"
#include "core/job.h"

namespace pyvlpre {

struct ColourTables {
  Span shares;  // float[3][levels][4], for 256 or 1024 levels
  Span gains;   // float[kColourSteps], or nothing
  Span bytes;   // uint8_t[kColourSteps]
};

// Red, green and blue are each (row . {Y, U, V, 1}) >> 14, within ten bits.
using TenBitMatrix = std::array<std::array<int, 4>, 3>;

inline void check_tables(const ColourTables& tables, int levels) {
  require(tables.shares.size == 3 * levels * 4 * int64_t{sizeof(float)} &&
              (tables.gains.size == 0 || tables.gains.size == 4 * kColourSteps) &&
              tables.bytes.size == kColourSteps,
          "a colour table has the wrong size");
}

inline void check_matrix(const TenBitMatrix& matrix) {
  for (const auto& row : matrix) {
    for (int n = 0; n < 4; ++n) {
      require(std::abs(int64_t{row[n]}) < (n < 3 ? 1 << 18 : 1 << 29), "a weight is too large");
    }
  }
}

}  // namespace pyvlpre
