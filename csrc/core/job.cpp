#include "core/job.h"

#include <algorithm>

#include "core/check.h"

namespace pyvlpre {
namespace {

constexpr int kMaxTensors = 16;
constexpr int kMaxCopies = 16;

int64_t last_offset(const AxisLayout& axis, int length) {
  require(is_side(axis.cell) && is_side(axis.group), "cells and groups must not be empty");
  require(axis.step >= 0 && axis.cell_stride >= 0 && axis.group_stride >= 0,
          "output strides must not be negative");
  const int64_t pixels_in_group = int64_t{axis.cell} * axis.group;
  require(length % pixels_in_group == 0, "the canvas must be a whole number of tiles or patches");
  return checked_add(checked_add(checked_mul(axis.cell - 1, axis.step),
                                 checked_mul(axis.group - 1, axis.cell_stride)),
                     checked_mul(length / pixels_in_group - 1, axis.group_stride));
}

void check_canvas(const Stage& stage) {
  const Canvas& canvas = stage.canvas;
  require(is_side(stage.width) && is_side(stage.height) && is_side(canvas.width) &&
              is_side(canvas.height),
          "a side must be 1 to 16777216 pixels long");
  require(canvas.left >= 0 && canvas.left <= canvas.width - stage.width && canvas.top >= 0 &&
              canvas.top <= canvas.height - stage.height,
          "the picture must lie within its canvas");
}

Plane make_plane(const PlaneView& view, int width, int height) {
  int64_t lowest = view.offset;
  int64_t highest = view.offset;
  for (int64_t run :
       {checked_mul(width - 1, view.x_stride), checked_mul(height - 1, view.y_stride)}) {
    int64_t& bound = run < 0 ? lowest : highest;
    bound = checked_add(bound, run);
  }
  require(view.memory.data && lowest >= 0 && highest < view.memory.size,
          "a plane reaches outside its buffer");
  // The stride of an axis of length one is arbitrary, and so unchecked.
  return {view.memory.data + view.offset, width > 1 ? view.x_stride : 1,
          height > 1 ? view.y_stride : 0};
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
  check_canvas(stage);
  Step step;
  static_cast<Stage&>(step) = stage;
  for (Output& output : step.outputs) add_output(output, step);

  step.in_width = width_;
  step.in_height = height_;
  if (stage.input != kSourceImage) {
    Step& input = steps_[stage.input];
    require(!input.shrink, "a float shrink cannot be read by another stage");
    input.kept = true;
    step.depth = input.depth + 1;
    step.in_width = input.canvas.width;
    step.in_height = input.canvas.height;
  }
  if (stage.float_shrink) {
    require(stage.input != kSourceImage && step.in_width % stage.width == 0 &&
                step.in_height % stage.height == 0 && stage.canvas.width == stage.width &&
                stage.canvas.height == stage.height,
            "a float shrink divides an earlier canvas by whole numbers, and has no padding");
    step.shrink = {step.in_width, step.in_height, step.in_width / stage.width,
                   step.in_height / stage.height};
  } else {
    if (step.in_width != stage.width) {
      step.x_taps = make_taps(step.in_width, stage.width, stage.filter, stage.precision);
    }
    if (step.in_height != stage.height) {
      step.y_taps = make_taps(step.in_height, stage.height, stage.filter, stage.precision);
    }
  }
  steps_.push_back(std::move(step));
}

void Program::add_output(Output& output, Step& step) {
  TableBits& bits = step.table_bits.emplace_back();
  for (int c = 0; c < 3; ++c) {
    for (int level = 0; level < 256; ++level) {
      float& value = output.table.values[c][level];
      if (element_ == Element::kUint8) value = level;
      require(std::isfinite(value), "a table's values must be finite");
      bits[c][level] = to_bits(value, element_);
    }
  }

  const Canvas& canvas = step.canvas;
  const Layout& layout = output.layout;
  require(output.tensor >= 0 && output.tensor < kMaxTensors, "an output names no tensor");
  require(layout.copies >= 1 && layout.copies <= kMaxCopies, "an output has 1 to 16 copies");
  require(output.offset >= 0 && layout.channel_stride >= 0 && layout.copy_stride >= 0,
          "output strides must not be negative");
  require(layout.x.step == 1 ||
              (layout.x.step == 3 && layout.channel_stride == 1 && element_ == Element::kUint8),
          "rows must be planar, or interleaved bytes");
  int64_t end = 1;
  for (int64_t part : {output.offset, last_offset(layout.x, canvas.width),
                       last_offset(layout.y, canvas.height), checked_mul(2, layout.channel_stride),
                       checked_mul(layout.copies - 1, layout.copy_stride)}) {
    end = checked_add(end, part);
  }
  reach_.resize(std::max<size_t>(reach_.size(), output.tensor + 1));
  reach_[output.tensor] = std::max(reach_[output.tensor], end);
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
