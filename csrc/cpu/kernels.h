// The row operations that each instruction set provides. kernels_scalar.cpp defines their results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/pixels.h"
#include "cpu/mapping.h"
#include "cpu/weights.h"

namespace pyvlpre::cpu {

constexpr int kMostStripRows = 32;

// Kernels may write this many bytes past the end of a row that they produce in scratch memory.
// They never read past a row, or write past the end of a run in a tensor.
constexpr int kRowSlack = 32;

// How the three channels lie in a row: apart (step 1), or together at `offsets` within `step`
// bytes.
struct Packing {
  int step = 1;
  int offsets[3] = {0, 0, 0};
  int row_bytes = 0;  // readable bytes in each row of each plane

  int num_planes() const { return step == 1 ? 3 : 1; }
};

// Row r of plane p is at [p][r].
using StripIn = const uint8_t* [3][kMostStripRows];
using StripOut = uint8_t* [3][kMostStripRows];

// Memory that a later call will read. A kernel may fetch it into the cache as it goes: it reads too
// many rows at once for the processor to foresee them.
struct Upcoming {
  const uint8_t* data = nullptr;
  int64_t bytes = 0;
};

// Stores that are not cached may bypass the cache. The thread must then call fence() before another
// one reads them.
enum class Stores {
  kCached,
  kApart,
  kInOrder,  // the next call will most likely go on where this one ends
};

struct Kernels {
  const char* name;
  int strip_rows;  // how many rows make a strip

  // Output row y from rows[t], the input row weights.taps().first[y] + t. The array repeats its
  // last entry three times, so that it can be read in pairs or fours. Bytes are independent, in any
  // packing.
  void (*vertical)(const uint8_t* const* rows, const Weights& weights, int y, int bytes,
                   Upcoming upcoming, uint8_t* out);

  // A strip of rows in any packing to planar rows. `scratch` has horizontal_scratch() bytes.
  void (*horizontal)(const StripIn& in, const Packing& packing, const Weights& weights,
                     const Upcoming (&upcoming)[3], uint8_t* scratch, const StripOut& out);

  // Up to a strip of rows of a plane with any strides, made contiguous.
  void (*gather)(const Plane& plane, int width, int rows, uint8_t* const* out);

  // One row. U and V have half the width.
  void (*convert_yuv)(const uint8_t* const yuv[3], int width, const YuvMatrix& matrix,
                      uint8_t* const rgb[3]);

  // out[i] = mapping.table[in[i]].
  void (*map)(const uint8_t* in, int count, const Mapping& mapping, Stores stores, uint8_t* out);
  void (*fence)();

  void (*interleave)(const uint8_t* const rgb[3], int count, uint8_t* out);
};

size_t horizontal_scratch(const Weights& weights, int strip_rows);

extern const Kernels kScalarKernels;
#ifdef __x86_64__
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kVnniKernels;
#endif
#ifdef __aarch64__
extern const Kernels kNeonKernels;
#endif

// Those that this processor can run, fastest first.
const std::vector<const Kernels*>& available_kernels();
const Kernels& kernels_named(const std::string& name);

}  // namespace pyvlpre::cpu
