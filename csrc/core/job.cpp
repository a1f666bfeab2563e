#include "core/job.h"

#include <algorithm>

#include "core/check.h"

namespace pyvlpre {
namespace {

constexpr int kMaxTensors = 16;

// The lowest and the highest element that a layout reaches.
struct Extent {
  int64_t lowest, highest;

  void add(Digit digit) {
    require(is_side(digit.count), "a count must be 1 to 16777216");
    const int64_t run = checked_mul(digit.count - 1, digit.stride);
    int64_t& bound = run < 0 ? lowest : highest;
    bound = checked_add(bound, run);
    require(lowest >= 0, "an output reaches outside its tensor");
  }
};

// Joins digits that count as one, so that runs are as long as they can be. Returns the length.
int simplify(Digits& axis, Extent& extent) {
  Digits joined;
  int64_t length = 1;
  for (const Digit& digit : axis) {
    extent.add(digit);
    require(is_side(length *= digit.count), "a side must be 1 to 16777216 pixels long");
    if (digit.count == 1) continue;
    if (!joined.empty() && digit.stride == checked_mul(joined.back().count, joined.back().stride)) {
      joined.back().count *= digit.count;
    } else {
      joined.push_back(digit);
    }
  }
  axis = joined.empty() ? Digits{{1, 1}} : joined;
  return static_cast<int>(length);
}

bool lies_within(Box box, int width, int height) {
  return box.left >= 0 && box.left <= width - box.width && box.top >= 0 &&
         box.top <= height - box.height;
}

// The outputs of one axis that fall on the canvas.
struct Visible {
  int first, end;

  Visible(int length, int corner, int canvas)
      : first(std::max(-corner, 0)), end(std::min(length, canvas - corner)) {}
};

void add_resampling(const Stage& stage, Step& step) {
  const Box from = stage.region.value_or(Box{0, 0, step.in_width, step.in_height});
  require(is_side(from.width) && is_side(from.height) &&
              lies_within(from, step.in_width, step.in_height),
          "a region must lie within its input");
  Canvas& canvas = step.canvas;
  const Visible x(stage.width, canvas.left, canvas.width);
  const Visible y(stage.height, canvas.top, canvas.height);
  if (x.first >= x.end || y.first >= y.end) {
    step.width = step.height = canvas.left = canvas.top = 0;
    return;
  }
  const auto taps = [&](int whole, int start, int length, int size, Visible part,
                        std::optional<Interval> covered) {
    std::optional<Taps> result;
    if (covered || length != whole || size != whole || part.end - part.first != whole) {
      result = cropped(make_taps(length, size, stage.filter, stage.precision, covered), part.first,
                       part.end, start, whole);
    }
    return result;
  };
  step.x_taps = taps(step.in_width, from.left, from.width, stage.width, x, stage.across);
  step.y_taps = taps(step.in_height, from.top, from.height, stage.height, y, stage.down);
  step.width = x.end - x.first;
  step.height = y.end - y.first;
  canvas.left += x.first;
  canvas.top += y.first;
}

void add_float_resize(const Stage& stage, Step& step) {
  const auto is_whole = [&](Box it) {
    return it.left == 0 && it.top == 0 && it.width == stage.width && it.height == stage.height;
  };
  const Canvas& canvas = stage.canvas;
  bool whole = !stage.region && is_whole({canvas.left, canvas.top, canvas.width, canvas.height});
  for (const PlacedOutput& it : step.outputs) {
    whole = whole && is_whole({it.left, it.top, it.width, it.height});
  }
  require(whole && !stage.across && !stage.down && !stage.vertical_first,
          "a float resize is neither cropped nor padded, and begins horizontally");
  for (int c = 0; c < 3; ++c) {
    require(std::isfinite(stage.finish.mean[c]) && std::isnormal(stage.finish.spread[c]),
            "a mean and a spread must be finite, and a spread must not be zero");
  }
  step.floats = {FloatTaps(step.in_width, stage.width, stage.filter),
                 FloatTaps(step.in_height, stage.height, stage.filter), stage.finish};
}

}  // namespace

Program::Program(int width, int height, Element element, const std::vector<Stage>& stages)
    : width_(width), height_(height), element_(element) {
  require(is_side(width) && is_side(height), "a side must be 1 to 16777216 pixels long");
  for (const Stage& stage : stages) add_step(stage);
}

void Program::add_step(const Stage& stage) {
  require(stage.input >= kSourceImage && stage.input < static_cast<int>(steps_.size()),
          "a stage must read the source or an earlier stage");
  const Canvas& canvas = stage.canvas;
  require(is_side(stage.width) && is_side(stage.height) && is_side(canvas.width) &&
              is_side(canvas.height),
          "a side must be 1 to 16777216 pixels long");
  require(std::min(canvas.left, canvas.top) >= -kMaxSide &&
              std::max(canvas.left, canvas.top) <= kMaxSide,
          "the picture lies too far from its canvas");
  Step step;
  step.input = stage.input;
  step.in_width = width_;
  step.in_height = height_;
  step.width = stage.width;
  step.height = stage.height;
  step.vertical_first = stage.vertical_first;
  step.canvas = canvas;
  for (const Output& output : stage.outputs) step.outputs.push_back(placed(output, canvas));
  if (stage.input != kSourceImage) {
    Step& input = steps_[stage.input];
    require(!input.floats, "a float resize cannot be read by another stage");
    input.kept = true;
    step.depth = input.depth + 1;
    step.in_width = input.canvas.width;
    step.in_height = input.canvas.height;
  }
  const bool is_in_floats = stage.precision == Precision::kFloat;
  require(!is_in_floats || element_ != Element::kRgbx, "a float resize writes no whole pixels");
  (is_in_floats ? add_float_resize : add_resampling)(stage, step);
  steps_.push_back(std::move(step));
}

PlacedOutput Program::placed(const Output& given, const Canvas& canvas) {
  PlacedOutput output;
  static_cast<Output&>(output) = given;
  for (int c = 0; c < 3; ++c) {
    for (int level = 0; level < 256; ++level) {
      float& value = output.table.values[c][level];
      if (element_ == Element::kUint8) value = level;
      require(std::isfinite(value), "a table's values must be finite");
      output.bits[c][level] = to_bits(value, element_);
    }
  }

  Layout& layout = output.layout;
  const bool are_together =
      layout.channels[0] == layout.channels[1] && layout.channels[1] == layout.channels[2];
  require(
      element_ != Element::kRgbx || (are_together && !layout.x.empty() && layout.x[0].stride == 1),
      "whole pixels must follow each other");
  const auto [lowest, highest] =
      std::minmax_element(layout.channels.begin(), layout.channels.end());
  Extent extent{*lowest, *highest};
  extent.add(layout.copies);
  if (layout.copies.count == 1) layout.copies.stride = 0;
  output.width = simplify(layout.x, extent);
  output.height = simplify(layout.y, extent);
  require(lies_within({output.left, output.top, output.width, output.height}, canvas.width,
                      canvas.height),
          "a window must lie within its canvas");
  require(output.tensor >= 0 && output.tensor < kMaxTensors, "an output names no tensor");
  // With room to turn any offset into bytes.
  require(extent.highest < INT64_MAX / 8, "an output reaches outside its tensor");
  reach_.resize(std::max<size_t>(reach_.size(), output.tensor + 1));
  reach_[output.tensor] = std::max(reach_[output.tensor], extent.highest + 1);
  return output;
}

Plane make_plane(const PlaneView& view, int width, int height, int bytes) {
  int64_t lowest = view.offset;
  int64_t highest = view.offset;
  for (int64_t run :
       {checked_mul(width - 1, view.x_stride), checked_mul(height - 1, view.y_stride)}) {
    int64_t& bound = run < 0 ? lowest : highest;
    bound = checked_add(bound, run);
  }
  require(view.memory.data && lowest >= 0 && highest <= view.memory.size - bytes,
          "a plane reaches outside its buffer");
  // The stride of an axis of length one is arbitrary, and so unchecked.
  return {view.memory.data + view.offset, width > 1 ? view.x_stride : bytes,
          height > 1 ? view.y_stride : 0};
}

Image make_image(int width, int height, const std::array<PlaneView, 3>& planes,
                 const std::optional<YuvMatrix>& matrix) {
  require(is_side(width) && is_side(height), "a side must be 1 to 16777216 pixels long");
  Image image{width, height, {}, matrix.has_value(), matrix.value_or(YuvMatrix{})};
  if (matrix) {
    require(width % 2 == 0 && height % 2 == 0, "a 4:2:0 picture must have even sides");
    require(matrix->black >= 0 && matrix->black <= 2040, "the black level must be 0 to 2040");
  }
  for (int c = 0; c < 3; ++c) {
    const int subsampling = matrix && c > 0 ? 2 : 1;
    image.planes[c] = make_plane(planes[c], width / subsampling, height / subsampling);
  }
  return image;
}

Item make_item(const Program& program, const Image& image, const std::vector<Span>& tensors,
               const std::vector<int64_t>& offsets) {
  require(image.width == program.width() && image.height == program.height(),
          "the picture does not have the size that was planned for");
  require(offsets.size() == tensors.size() && tensors.size() >= program.reach().size(),
          "every output needs a tensor and an offset");
  Item item{&program, image, {}};
  const int element = size_of(program.element());
  for (size_t t = 0; t < program.reach().size(); ++t) {
    const Span& tensor = tensors[t];
    require(reinterpret_cast<uintptr_t>(tensor.data) % element == 0,
            "a tensor is not aligned to its elements");
    require(offsets[t] >= 0 && checked_add(offsets[t], program.reach()[t]) <= tensor.size / element,
            "an output reaches outside its tensor");
    item.starts.push_back(tensor.data + offsets[t] * element);
  }
  return item;
}

}  // namespace pyvlpre
