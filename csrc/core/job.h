// The description of work that every back end executes, and its validation.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/pixels.h"
#include "core/taps.h"

namespace pyvlpre {

struct Table {
  // For each channel and byte, the bits of the element to store, in the low end of a word.
  std::array<std::array<uint32_t, 256>, 3> entries;
  // A hint that the entries are (byte / range - mean) / spread. A wrong one only costs speed.
  float range;
  std::array<float, 3> mean;
  std::array<float, 3> spread;
};

struct Output {
  int tensor = 0;
  int64_t offset = 0;  // in elements, from the item's start in that tensor
  Layout layout{};
  std::optional<Table> table;  // absent for one-byte elements, which are the pixels themselves
};

constexpr int kSourceImage = -1;

// Resample, place on a canvas, and write the canvas to each output.
struct Stage {
  int input = kSourceImage;  // or an earlier stage, whose canvas is read
  int width = 0;
  int height = 0;
  Filter filter = Filter::kBicubic;
  Precision precision = Precision::kPillow;
  bool vertical_first = false;
  Canvas canvas{};
  std::vector<Output> outputs;
};

// A stage and what follows from its place in a program.
struct Step : Stage {
  std::optional<Taps> x_taps;  // absent where the axis keeps its length
  std::optional<Taps> y_taps;
  int depth = 0;      // how many stages lie between the source and this one
  bool kept = false;  // a later stage reads the canvas
};

// The checked stages for sources of one size. Immutable, so threads share it freely.
class Program {
 public:
  Program(int width, int height, int element_size, const std::vector<Stage>& stages);

  int width() const { return width_; }
  int height() const { return height_; }
  int element_size() const { return element_size_; }
  const std::vector<Step>& steps() const { return steps_; }
  // For each tensor, how many elements past an item's start the program reaches.
  const std::vector<int64_t>& reach() const { return reach_; }

 private:
  void add_output(const Output& output, const Canvas& canvas);

  int width_;
  int height_;
  int element_size_;
  std::vector<Step> steps_;
  std::vector<int64_t> reach_;
};

// Memory that the caller vouches for. Every access is checked against one of these beforehand.
struct Span {
  uint8_t* data;
  int64_t size;
};

struct PlaneView {
  Span memory;
  int64_t offset;
  int64_t x_stride;
  int64_t y_stride;
};

Image make_image(int width, int height, const std::array<PlaneView, 3>& planes,
                 const std::optional<YuvMatrix>& matrix);

// One picture of a ragged batch.
struct Item {
  const Program* program;
  Image image;
  std::vector<uint8_t*> starts;  // one for each tensor
};

Item make_item(const Program& program, const Image& image, const std::vector<Span>& tensors,
               const std::vector<int64_t>& offsets);

}  // namespace pyvlpre
