// Colours to sRGB, through tables that are made once for each colour space.
#pragma once

#include <array>
#include <cstdint>

#include "core/job.h"
#include "cpu/kernels.h"
#include "cpu/ten_bits.h"

namespace pyvlpre::cpu {

// Note [Colour tables]
// Each channel's level gives its share of linear red, green, blue and luminance, which are summed.
// The luminance may choose a gain for all three. Each of them then chooses its byte. A float
// chooses an entry by its leading 16 bits, which gives 128 steps in an octave and needs no check of
// range.
constexpr int kColourSteps = 1 << 16;

struct ColourTables {
  Span shares;  // float[3][levels][4], for 256 or 1024 levels
  Span gains;   // float[kColourSteps], or nothing
  Span bytes;   // uint8_t[kColourSteps]
};

// Red, green and blue are each (row . {Y, U, V, 1}) >> 14, within ten bits.
using TenBitMatrix = std::array<std::array<int, 4>, 3>;

// These write interleaved bytes. `rgb` may be the image's own memory, if that lies in the same way.
void convert_colours(const Image& image, const ColourTables& tables, Span rgb,
                     const Kernels& kernels, int threads);
void convert_colours(const TenBitFrame& frame, bool is_halved, const TenBitMatrix& matrix,
                     const ColourTables& tables, Span rgb, const Kernels& kernels, int threads);

}  // namespace pyvlpre::cpu
