// What the host hands to the kernels. Plain data whose pointers are device addresses.
#pragma once

#include <cstdint>

#include "core/element.h"
#include "core/pixels.h"
#include "core/shrink.h"

namespace pyvlpre::cuda {

constexpr int kBlockThreads = 256;
constexpr int kMaxTileSide = 128;
constexpr int kRunLength = 8;  // values that a thread stores at once; tile widths are multiples

// Shared memory for a tile's pixels. With the rest of a block's, it stays under the 48 kB that
// every GPU grants without asking, and lets three blocks share a multiprocessor of an H100.
constexpr int kTileBytes = 42 << 10;

// Four taps. A weight is high * 2^16 + low, so that three dot products cover 22 bits: two with
// signed 16-bit pairs and one with signed bytes.
struct alignas(16) WeightQuad {
  uint32_t low01;
  uint32_t low23;
  uint32_t high;
  int32_t start;  // of the output's first quad, in inputs: a multiple of 4
};

// The resampling of one axis. An axis that keeps its length has a single weight of one.
struct Pass {
  const WeightQuad* quads;  // quad q of output i is at [q * out_size + i]
  int out_size;
  int num_quads;
  int shift;
};

// Where a canvas goes.
struct Target {
  uint8_t* origin;
  const uint32_t* table;  // 3 x 256 elements' bits; for a float shrink, float32 values
  Layout layout;
  Element element;
  bool wide;  // one copy, in which every run of kRunLength values is contiguous and aligned
};

// The source as it lies in memory: x is the axis along which it is denser.
struct Source {
  Image image;
  bool turned;      // its x is the picture's y
  int packed_step;  // 3 or 4 where R, G and B are consecutive bytes, otherwise 0
};

// Note [Panels]
// Pixels lie in shared memory as squares of 4 x 4. A thread moves a channel of one in a single
// 16-byte access, and neighbouring squares fall on different banks. So do the squares of a column,
// because a panel's pitch is odd.
struct alignas(16) Square {
  uint32_t rows[3][4];  // [channel][row], four columns to a word
};

// One step of one item. Each block of its range makes one tile of the canvas.
struct Task {
  Source source;
  Pass x, y;
  bool vertical_first;
  Shrink shrink;
  int width, height;
  Canvas canvas;
  int tile_width, tile_height, tiles_across;
  int input_pitch, middle_pitch, result_pitch;  // in squares; the result takes the input's place
  int middle_offset;
  const Target* targets;
  int num_targets;
};

struct Rectangle {
  int x, y, width, height;
};

// Inputs [start, start + 4 * quads) of one axis.
struct Window {
  int start;
  int quads;
};

// What one block does.
struct Assignment {
  const Task* task;
  Rectangle area;     // on the canvas
  Rectangle outputs;  // the part of the resampled picture in that area, which may be empty
  Window x, y;        // the inputs that those read
};

// The start of a block's shared memory. The panels follow.
struct alignas(16) BlockHeader {
  Assignment assignment;  // here it takes no registers between its uses
  uint32_t table[3 * 256];
  int64_t x_offsets[kMaxTileSide];
  int64_t y_offsets[kMaxTileSide];
};

enum class Kernel {
  kTiled,   // both passes in shared memory
  kDirect,  // one pass straight from the source, for windows too long for shared memory
  kShrink,
};

struct Launch {
  Kernel kernel;
  const Task* tasks;
  const int* first_blocks;  // for each task, ascending
  int num_tasks;
  int num_blocks;
  int shared_bytes;
};

// Enqueues it, or throws. `stream` is a cudaStream_t of that device.
void launch(const Launch& launch, int device, void* stream);

}  // namespace pyvlpre::cuda
