// Argument checks, and arithmetic on sizes that cannot wrap.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace pyvlpre {

// Pillow passes an image's size through a float, which is exact up to here.
constexpr int kMaxSide = 1 << 24;

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

inline bool is_side(int64_t length) { return length >= 1 && length <= kMaxSide; }

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum;
  require(!__builtin_add_overflow(a, b, &sum), "an offset overflows 64 bits");
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product;
  require(!__builtin_mul_overflow(a, b, &product), "an offset overflows 64 bits");
  return product;
}

template <typename T>
constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <typename T>
constexpr T round_up(T a, T multiple) {
  return ceil_div(a, multiple) * multiple;
}

}  // namespace pyvlpre
