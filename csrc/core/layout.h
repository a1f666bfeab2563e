// Where the values of a window go in a tensor.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace pyvlpre {

// Note [Layouts]
// The value of channel c at (x, y) goes to element offset(x) + offset(y) + channels[c], and to
// further places if there are copies. A position along an axis is read as a number whose digits,
// lowest first, each have a base and a stride of their own. So a row of tiles has two digits, the
// column within a tile and the tile. Qwen's patches lie in groups of two, which makes three, and an
// image is copied to each temporal slot. Strides count elements, and may be negative.
struct Digit {
  int count;
  int64_t stride;
};

using Digits = std::vector<Digit>;

inline int64_t offset_of(const Digits& axis, int position) {
  int64_t offset = 0;
  for (const Digit& digit : axis) {
    offset += position % digit.count * digit.stride;
    position /= digit.count;
  }
  return offset;
}

struct Layout {
  Digits x, y;
  std::array<int64_t, 3> channels;  // where R, G and B of the window's first pixel go
  Digit copies;
};

}  // namespace pyvlpre
