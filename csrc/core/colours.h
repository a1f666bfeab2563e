// The arithmetic of colours that the CPU and the GPU share.
#pragma once

#include <cstdint>

#include "core/pixels.h"

namespace pyvlpre {

// FFmpeg's way from 10-bit 4:2:0 to RGB. Samples are first rounded to 8 bits. Each of U and V then
// moves Y by a whole number of steps, and the moved Y is stretched to the full range.
struct TenBitColours {
  int red_v, green_u, green_v, blue_u;  // the slopes
  bool is_full_range;
  bool is_left, is_top;  // where U and V lie among their four pixels, if not in the middle
};

// (sample * slope >> 16) - (slope >> 9), in a form whose every value fits 16 bits.
PYVLPRE_INLINE int16_t steps(int16_t sample, int slope) {
  const int16_t whole = (slope >> 16) + (slope >> 15 & 1), fraction = slope, middle = slope >> 9;
  return sample * whole + static_cast<int16_t>(sample * fraction >> 16) - middle;
}

// FFmpeg reads this from a table, whose entry 326 is for a Y of 0 and whose step is 255 / 219.
PYVLPRE_INLINE int16_t stretched(int16_t y) {
  const int16_t entry = y + 326, twice = 2 * entry;
  const int16_t halves = (twice * (65536 * 255 / 219 - 65536) >> 16) + 1;
  return entry + (halves >> 1) - 400;
}

// Note [Colour tables]
// Each channel's level gives its share of linear red, green, blue and luminance, which are summed.
// The luminance may choose a gain for all three. Each of them then chooses its byte. A float
// chooses an entry by its leading 16 bits, which gives 128 steps in an octave and needs no check of
// range.
constexpr int kColourSteps = 1 << 16;
constexpr int kTenBits = 1023;

}  // namespace pyvlpre
