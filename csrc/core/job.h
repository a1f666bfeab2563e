// The description of work that every back end executes, and its validation.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/element.h"
#include "core/float_taps.h"
#include "core/layout.h"
#include "core/pixels.h"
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

// A window of a canvas, and where its values go. Its layout gives its size.
struct Output {
  int tensor = 0;
  int left = 0;
  int top = 0;
  Layout layout{};  // in elements, from the item's start in that tensor
  Table table{};    // ignored for uint8 elements, which are the pixels themselves
};

// A checked output. Each axis has at least one digit, and no two that could be one.
struct PlacedOutput : Output {
  int width = 0;
  int height = 0;
  TableBits bits;  // the table's values as elements
};

struct Box {
  int left, top, width, height;
};

constexpr int kSourceImage = -1;

// Resample, place on a canvas, and write windows of the canvas to the outputs.
struct Stage {
  int input = kSourceImage;              // or an earlier stage, whose canvas is read
  std::optional<Box> region;             // the part of the input that is resampled, if not all
  std::optional<Interval> across, down;  // what the result covers of the region, if not all
  int width = 0;
  int height = 0;
  Filter filter = Filter::kBicubic;
  Precision precision = Precision::kPillow;
  bool vertical_first = false;
  Canvas canvas{};
  std::vector<Output> outputs;
  Finish finish{};  // of a float resize
};

// See Note [Float resize].
struct FloatResize {
  FloatTaps x, y;
  Finish finish;
};

// A checked stage. Both kinds of cropping are in its taps, so the picture lies within its canvas,
// and no back end knows of them.
struct Step {
  int input = kSourceImage;
  int in_width = 0;
  int in_height = 0;
  int width = 0;  // both are zero where the canvas is only padding
  int height = 0;
  std::optional<Taps> x_taps;  // absent where the axis is taken whole and keeps its length
  std::optional<Taps> y_taps;
  bool vertical_first = false;
  std::optional<FloatResize> floats;  // instead of the three above
  Canvas canvas{};
  std::vector<PlacedOutput> outputs;
  int depth = 0;      // how many stages lie between the source and this one
  bool kept = false;  // a later stage reads the canvas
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
  PlacedOutput placed(const Output& output, const Canvas& canvas);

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

// `width` and `height` count its samples, which take `bytes` each.
Plane make_plane(const PlaneView& view, int width, int height, int bytes = 1);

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
