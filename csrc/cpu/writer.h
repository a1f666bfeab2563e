// From the rows of a canvas to one output.
#pragma once

#include <optional>

#include "core/job.h"
#include "cpu/kernels.h"
#include "cpu/scratch.h"

namespace pyvlpre::cpu {

using RgbRow = const uint8_t* [3];

// An output in the kernels' form. A run is the pixels that the lowest digit of x counts.
struct CompiledOutput {
  CompiledOutput(const PlacedOutput& output, Element element);

  const PlacedOutput* output;
  Element element;
  std::array<Mapping, 3> mappings;  // unless the elements are bytes
  std::vector<int64_t> run_offsets;
  // Where a pixel's three values adjoin, and so do the pixels: the channels in that order.
  std::optional<std::array<int, 3>> interleaved;
  // Of a small patch: the offset and the channel of each copy of each channel, ascending.
  std::vector<std::pair<int64_t, int>> planes;
  bool planes_adjoin = false;
};

// Takes rows of the canvas in ascending order, all below `end`, and writes those in the window.
class Writer {
 public:
  Writer(const CompiledOutput& compiled, const Item& item, int end, const Kernels& kernels,
         Scratch& scratch);

  void add_row(const RgbRow& canvas, int y);
  // Of a float resize, which has no levels left to map.
  void add_values(const float* values, int channel, int y);

 private:
  template <typename Write>
  void for_each_run(int row, Write write) const;

  void write_planar(const RgbRow& rgb, int row) const;
  void write_pixels(const RgbRow& rgb, int row) const;
  template <typename Bits>
  void write_strided(const RgbRow& rgb, int row) const;
  void collect_patches(const RgbRow& rgb, int row);

  const CompiledOutput& compiled_;
  const PlacedOutput& output_;
  const Layout& layout_;
  const Kernels& kernels_;
  const int size_, run_, end_;  // `end_` is a row of the window
  uint8_t* const start_;
  const bool has_patches_;
  uint8_t* const buffer_;
  int collected_ = 0;
};

}  // namespace pyvlpre::cpu
