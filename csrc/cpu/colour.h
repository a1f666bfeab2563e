// Colours to sRGB, through tables that are made once for each colour space.
#pragma once

#include "core/colour_tables.h"
#include "cpu/kernels.h"
#include "cpu/ten_bits.h"

namespace pyvlpre::cpu {

// These write interleaved bytes. `rgb` may be the image's own memory, if that lies in the same way.
void convert_colours(const Image& image, const ColourTables& tables, Span rgb,
                     const Kernels& kernels, int threads);
void convert_colours(const TenBitFrame& frame, bool is_halved, const TenBitMatrix& matrix,
                     const ColourTables& tables, Span rgb, const Kernels& kernels, int threads);

}  // namespace pyvlpre::cpu
