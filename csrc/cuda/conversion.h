// Decoders' planes, checked and gathered into launches. Every address is the device's.
#pragma once

#include <optional>
#include <vector>

#include "core/colour_tables.h"
#include "cuda/tasks.h"

namespace pyvlpre::cuda {

// P010 has either `colours`, or a matrix and tables. A JPEG has neither, and may have tables.
struct CodedPicture {
  int width, height;
  std::array<PlaneView, 3> planes;
  bool halves_x, halves_y;
  std::optional<TenBitColours> colours;
  std::optional<TenBitMatrix> matrix;
  std::optional<ColourTables> tables;
  Span rgb;  // three planes with rows of kept_pitch(width)
};

std::vector<ConversionLaunch> launches_for(const std::vector<CodedPicture>& pictures);

}  // namespace pyvlpre::cuda
