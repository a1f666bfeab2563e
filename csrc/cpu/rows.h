// Resampling as a chain of row producers.
//
// Each link computes rows when the next one asks for them and keeps only the last few, in a ring,
// so the picture between the two passes never leaves the cache.
#pragma once

#include <memory>

#include "core/pixels.h"
#include "cpu/kernels.h"
#include "cpu/scratch.h"

namespace pyvlpre::cpu {

// From a place in the first row to the same in row y.
inline const uint8_t* moved(const uint8_t* place, const uint8_t* const* starts, int y) {
  return starts[y] + (place - starts[0]);
}

class Rows {
 public:
  virtual ~Rows() = default;

  // Makes rows [first, end) readable. Neither bound may be lower than in the call before.
  virtual void request(int first, int end) = 0;

  const Packing& packing() const { return packing_; }
  const uint8_t* row(int plane, int y) const {
    return starts_ ? moved(planes_[plane], starts_, y) : planes_[plane] + (y & mask_) * stride_;
  }
  // Those of rows [first, end) that will have to come from memory.
  virtual Upcoming upcoming(int /*plane*/, int /*first*/, int /*end*/) const { return {}; }

 protected:
  Packing packing_;
  const uint8_t* planes_[3] = {};
  int64_t stride_ = 0;
  int mask_ = ~0;
  const uint8_t* const* starts_ = nullptr;  // of the rows, instead of a stride
};

struct Resampling {
  const Weights* horizontal;  // null where the axis keeps its length
  const Weights* vertical;
  bool vertical_first;
};

// Planar rows of the resampled image, to be requested one at a time and all below `end`.
std::unique_ptr<Rows> resampled_rows(const Image& image, const Resampling& resampling, int end,
                                     const Kernels& kernels, Scratch& scratch);

}  // namespace pyvlpre::cpu
