// The types of a tensor's elements, and rounding to them as torch does.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/pixels.h"

namespace pyvlpre {

// kRgbx is a whole pixel as Pillow stores it: the bytes of red, green and blue, and a zero. Only
// the CPU writes it.
enum class Element { kUint8, kFloat16, kBFloat16, kFloat32, kRgbx };

PYVLPRE_HOST_DEVICE constexpr int size_of(Element element) {
  return element == Element::kUint8 ? 1 : element >= Element::kFloat32 ? 4 : 2;
}

// value >> shift, to nearest with ties to even.
PYVLPRE_HOST_DEVICE inline uint32_t rounded_shift(uint32_t value, int shift) {
  return (value + (1u << (shift - 1)) - 1 + ((value >> shift) & 1)) >> shift;
}

// The element's bits, in the low end of a word. The value must not be NaN.
PYVLPRE_HOST_DEVICE inline uint32_t to_bits(float value, Element element) {
  if (element == Element::kUint8) return static_cast<uint32_t>(fminf(fmaxf(value, 0), 255) + 0.5f);
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  if (element == Element::kFloat32) return bits;
  if (element == Element::kBFloat16) return rounded_shift(bits, 16);

  const uint32_t sign = (bits >> 16) & 0x8000;
  const int exponent = static_cast<int>((bits >> 23) & 255) - 127;
  if (exponent > 15) return sign | 0x7C00;
  if (exponent < -25) return sign;
  if (exponent < -14) return sign | rounded_shift((bits & 0x7FFFFF) | 0x800000, -1 - exponent);
  return sign | rounded_shift((bits & 0x7FFFFFFF) - ((127 - 15) << 23), 13);
}

}  // namespace pyvlpre
