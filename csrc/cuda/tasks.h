// What the host hands to the kernels. Plain data whose pointers are device addresses.
#pragma once

#include <cstdint>

#include "core/colours.h"
#include "core/element.h"
#include "core/pixels.h"

namespace pyvlpre::cuda {

constexpr int kWarpThreads = 32;
constexpr int kBlockThreads = 256;
constexpr int kBlockWarps = kBlockThreads / kWarpThreads;
constexpr int kResidentBlocks = 3;  // share a multiprocessor, where its shared memory allows
constexpr int kMaxTileSide = 128;
constexpr int kVectorBytes = 16;

// Note [Passes as products]
// A pass multiplies a banded matrix of weights by a matrix of pixels, and the tensor cores multiply
// matrices of bytes exactly. So a weight is cut into three signed bytes, its limbs, and the three
// products are shifted and added. A warp takes a group of 16 outputs and 16 lines of one channel,
// and steps through the group's inputs 32 at a time. Most weights in a step are zero, so the inputs
// that they meet may hold anything.
constexpr int kLimbs = 3;
constexpr int kGroupSide = 16;
constexpr int kStepInputs = 32;
constexpr int kLaneInputs = 8;  // consecutive ones of a step that one thread holds

// Inputs [start, end) of one axis.
struct alignas(8) Window {
  int start, end;
};

// The resampling of one axis. Its outputs are the canvas's pixels, with no weights in the padding.
// For a float resize, `weights` has FloatTaps that name places on the axis, and each output has a
// window of those.
struct Pass {
  const Window* windows;   // for each group; in the direct kernel, for each output
  const uint8_t* weights;  // see weights.h
  int depth;               // steps for each group; in the direct kernel, weights for each output
  int shift;
};

// How the inside of a source is read. Its edges are always read pixel by pixel.
enum class Reader {
  kVectors,  // planes whose rows start on 16-byte boundaries
  kPlanes,
  kRgb,
  kRgbx,
  kYuv,
  kPixels,  // any other strides
};

// The source as it lies in memory: x is the axis along which it is denser.
struct Source {
  Image image;
  int64_t stack_stride;  // see Note [Stacks]
  Reader reader;
  bool turned;   // its x is the picture's y
  bool aligned;  // every run of four pixels starts on a word
};

// Where a canvas goes. Offsets and strides are in bytes.
struct Target {
  uint8_t* origin;  // null if there is none
  int64_t stack_stride;
  // 3 x 256 elements. For a float resize they are float32, and three means and spreads follow.
  const uint8_t* table;
  const int64_t *x_offsets, *y_offsets;
  int64_t green_offset, blue_offset;  // from red
  int64_t copy_stride;
  int copies;
  Element element;
  int run;    // values that a thread stores at once: 1, 2 or longest_run()
  int strip;  // a tile is stored in strips this wide, so that a patch is written in memory order
};

PYVLPRE_HOST_DEVICE constexpr int longest_run(int element_size) {
  return element_size == 4 ? 4 : 8;
}

// A canvas that a later step reads is kept as three planes.
struct Kept {
  uint8_t* origin;  // null if it is not
  int64_t stack_stride;
};

PYVLPRE_HOST_DEVICE constexpr int64_t kept_pitch(int width) {
  return (width + kVectorBytes - 1) / kVectorBytes * kVectorBytes;
}

// Three planes of bytes in shared memory. The pitch is an odd multiple of 16, which spreads any
// eight consecutive rows over all the banks.
struct Panel {
  int offset, pitch, plane;

  PYVLPRE_HOST_DEVICE int at(int column, int row, int c = 0) const {
    return offset + c * plane + row * pitch + column;
  }
};

// The start of a block's shared memory: what the tile needs of its target. The panels follow.
struct alignas(kVectorBytes) BlockHeader {
  uint8_t table[3 * 256 * 4];
  int64_t x_offsets[kMaxTileSide];
  int64_t y_offsets[kMaxTileSide];
};

struct Panels {
  Panel input, middle, result;  // the result takes the input's place
};

// One step of one picture. Each block of its range makes one tile of the canvas.
struct Task {
  Source source;
  Pass x, y;
  Target target;
  Kept kept;
  Canvas canvas;
  int width, height;
  int tile_width, tile_height, tiles_across;
  Panels panels;
  bool vertical_first;
  bool clamps, rounds;  // as a float resize's Finish says
};

// Note [Stacks]
// Pictures that share a plan and lie evenly spaced, with evenly spaced outputs, are a stack. The
// grid's y counts them, so the tasks of a stack of any height are those of its first picture. Tasks
// travel as the kernel's argument, of which every CUDA version allows 4 kB.
constexpr int kMostTasks = 11;
constexpr int kTallestStack = 65535;

struct Tasks {
  int first_blocks[kMostTasks];  // ascending, and INT_MAX where there is no task
  Task list[kMostTasks];
};
static_assert(sizeof(Tasks) <= 4096);

enum class Kernel {
  kTiled,   // both passes in shared memory
  kDirect,  // one pass straight from the source, for windows too long for shared memory
  kFloats,  // see Note [Float resize]
};

struct Launch {
  Kernel kernel;
  int num_tasks;
  int num_blocks;  // for each picture
  int stack_height;
  int shared_bytes;
  Tasks tasks;
};

// How a decoder's planes stand for RGB.
enum class Coding {
  kJpeg,           // bytes of Y, Cb and Cr
  kP010,           // 4:2:0 in the high ten bits of words, converted as FFmpeg does it
  kP010ForTables,  // the same, taken to 10-bit levels by a matrix
};

// One picture to a canvas of three planes. Each block of its range makes one patch.
struct Conversion {
  Coding coding;
  int width, height;
  int x_shift, y_shift;  // 1 where the second and third planes have half the samples, rounded up
  Plane planes[3];
  TenBitColours colours;
  int matrix[3][4];
  const float *shares, *gains;  // see Note [Colour tables]; either may be null
  const uint8_t* bytes;
  uint8_t* rgb;
};

constexpr int kPatchWidth = 4 * kWarpThreads, kPatchHeight = 4 * kBlockWarps;
constexpr int kMostConversions = 16;

struct Conversions {
  int first_blocks[kMostConversions];  // as in Tasks
  Conversion list[kMostConversions];
};
static_assert(sizeof(Conversions) <= 4096);

struct ConversionLaunch {
  int num_blocks;
  Conversions conversions;
};

// Returns the shared memory that a block may take on that device, and allows the kernels as much.
int prepare_device(int device);

// Enqueues it, or throws. `stream` is a cudaStream_t of that device.
void launch(const Launch& launch, int device, void* stream);
void launch(const ConversionLaunch& launch, int device, void* stream);

}  // namespace pyvlpre::cuda
