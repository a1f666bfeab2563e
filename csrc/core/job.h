// The description of work that every back end executes, and its validation.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/element.h"
#include "core/pixels.h"
#include "core/shrink.h"
#include "core/taps.h"

namespace pyvlpre {

struct Table {
  std::array<std::array<float, 256>, 3> values;  // for each channel and byte
  // A hint that the values are (byte / range - mean) / spread. A wrong one only costs speed.
  float range;
  std::array<float, 3> mean;
  std::array<float, 3> spread;
};

using TableBits = std::array<std::array<uint32_t, 256>, 3>;

struct Output {
  int tensor = 0;
  int64_t offset = 0;  // in elements, from the item's start in that tensor
  Layout layout{};
  Table table{};  // ignored for uint8 elements, which are the pixels themselves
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
  bool float_shrink = false;  // instead of the three above; see Note [Float shrink]
  Canvas canvas{};
  std::vector<Output> outputs;
};

// A stage and what follows from its place in a program.
struct Step : Stage {
  int in_width = 0;
  int in_height = 0;
  std::optional<Taps> x_taps;  // absent where the axis keeps its length
  std::optional<Taps> y_taps;
  std::optional<Shrink> shrink;
  std::vector<TableBits> table_bits;  // for each output, its values as elements
  int depth = 0;                      // how many stages lie between the source and this one
  bool kept = false;                  // a later stage reads the canvas
};

// The checked stages for sources of one size. Immutable, so threads share it freely.
class Program {
 public:
  Program(int width, int height, Element element, const std::vector<Stage>& stages);

  int width() const { return width_; }
  int height() const { return height_; }
  Element element() const { return element_; }
  const std::vector<Step>& steps() const { return steps_; }
  // For each tensor, how many elements past an item's start the program reaches.
  const std::vector<int64_t>& reach() const { return reach_; }

 private:
  void add_step(const Stage& stage);
  void add_output(Output& output, Step& step);

  int width_;
  int height_;
  Element element_;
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
