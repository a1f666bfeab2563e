// Memory whose rows do not lie evenly, as those of a large PIL image do not.
#pragma once

#include <optional>

#include "bindings/convert.h"

namespace pyvlpre::bindings {

// To Python it is a buffer in which the rows follow each other. That costs a copy, which `gather`
// makes when the buffer is first asked for, and which the CPU's kernels do without.
class Scattered {
 public:
  // The caller vouches for the table of the rows' addresses, and `gather` keeps them alive.
  Scattered(uintptr_t table, int height, int row_bytes, py::object gather)
      : rows_(reinterpret_cast<const uint8_t* const*>(table)),
        height_(height),
        row_bytes_(row_bytes),
        gather_(std::move(gather)) {
    require(rows_ && is_side(height) && row_bytes > 0, "a table of rows must not be empty");
  }

  py::buffer_info buffer() {
    if (!gathered_) {
      const py::object copy = gather_();
      if (!gathered_) gathered_ = copy;  // another thread may have been sooner
    }
    const py::buffer_info info = gathered_.cast<py::buffer>().request();
    return {static_cast<uint8_t*>(info.ptr), info.size * info.itemsize};
  }

  // Unless the picture's rows are other than these rows, in their order.
  std::optional<Image> image_of(const Pixels& pixels) const {
    const auto& [size, planes, matrix, stack_height, stack_stride] = pixels;
    const auto& [width, height] = size;
    const int64_t top = std::get<1>(planes[0]) / row_bytes_;
    if (gathered_ || matrix || stack_height != 1) return {};
    require(is_side(height), "a side must be 1 to 16777216 pixels long");
    std::array<PlaneView, 3> views;
    for (int c = 0; c < 3; ++c) {
      const auto& [memory, offset, x_stride, y_stride] = planes[c];
      const bool is_upright = y_stride == row_bytes_ && -4 <= x_stride && x_stride <= 4;
      if (!is_upright || !memory.is(std::get<0>(planes[0]))) return {};
      require(top >= 0 && top <= height_ - height, "a plane reaches outside its buffer");
      const Span row{const_cast<uint8_t*>(rows_[top]), row_bytes_};
      views[c] = {row, checked_add(offset, -top * row_bytes_), x_stride, 0};
    }
    Image image = make_image(width, 1, views, {});
    image.height = height;
    image.rows = rows_ + top;
    for (Plane& plane : image.planes) plane.y_stride = row_bytes_;
    return image;
  }

 private:
  const uint8_t* const* rows_;
  int height_, row_bytes_;
  py::object gather_, gathered_;
};

}  // namespace pyvlpre::bindings
