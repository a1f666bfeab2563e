// Sharing a block's work and memory among its threads.
#pragma once

#include "cuda/bytes.cuh"
#include "cuda/tasks.h"

namespace pyvlpre::cuda {

extern __shared__ uint4 shared_memory[];

DEVICE BlockHeader& block_header() { return *reinterpret_cast<BlockHeader*>(shared_memory); }

// See Note [Panels].
struct Panel {
  int offset;  // in squares, after the header
  int pitch;

  DEVICE Square& at(int column_quad, int row_quad) const {
    return reinterpret_cast<Square*>(&block_header() + 1)[offset + row_quad * pitch + column_quad];
  }
  DEVICE uint8_t& byte(int column, int row, int c) const {
    return reinterpret_cast<uint8_t*>(&at(column >> 2, row >> 2).rows[c][row & 3])[column & 3];
  }
};

DEVICE uint4& all_rows(Square& square, int c) { return reinterpret_cast<uint4&>(square.rows[c]); }

// Division by a number that a loop does not change. Exact while dividend * divisor < 2^31.
class Divisor {
 public:
  DEVICE explicit Divisor(int divisor) : multiplier_((1u << 31) / max(divisor, 1) + 1) {}
  DEVICE int into(int dividend) const { return __umulhi(2 * dividend, multiplier_); }

 private:
  uint32_t multiplier_;
};

// Calls visit(x, y) over a grid, with neighbours in x on neighbouring threads.
template <typename Visit>
DEVICE void for_each_in_block(int across, int down, Visit visit) {
  const Divisor divisor(across);
#pragma unroll 1
  for (int n = threadIdx.x; n < across * down; n += kBlockThreads) {
    const int y = divisor.into(n);
    visit(n - y * across, y);
  }
}

}  // namespace pyvlpre::cuda
