// 10-bit 4:2:0 frames to RGB, with the arithmetic of FFmpeg's scaler.
#pragma once

#include <array>
#include <cstdint>

#include "core/colours.h"
#include "core/job.h"
#include "cpu/kernels.h"

namespace pyvlpre::cpu {

struct TenBitFrame {
  int width, height;
  std::array<Span, 3> planes;      // Y, U and V, in 16-bit words
  std::array<int64_t, 3> strides;  // in bytes
};

// With `is_halved`, the second and third planes have half the width and height, rounded up.
void check_planes(const TenBitFrame& frame, bool is_halved);

// Into three planes of bytes. Returns whether every sample had only ten bits. If not, `rgb` means
// nothing.
bool convert_ten_bits(const TenBitFrame& frame, const TenBitColours& colours, Span rgb,
                      const Kernels& kernels);

}  // namespace pyvlpre::cpu
