// From the Python side's plans and pixels to the core's structures. Shared by the extensions.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>

#include "core/check.h"
#include "core/job.h"

namespace pyvlpre::bindings {

namespace py = pybind11;

template <typename T>
T field(py::handle object, const char* name) {
  try {
    return object.attr(name).cast<T>();
  } catch (const py::cast_error&) {
    throw std::invalid_argument(std::string(name) + " has the wrong type or is out of range");
  }
}

inline Filter to_filter(const std::string& name) {
  if (name == "bilinear") return Filter::kBilinear;
  if (name == "bicubic") return Filter::kBicubic;
  require(name == "lanczos", "unknown filter");
  return Filter::kLanczos;
}

inline Precision to_precision(const std::string& name) {
  if (name == "pillow") return Precision::kPillow;
  require(name == "torchvision", "unknown precision");
  return Precision::kTorchvision;
}

inline AxisLayout to_axis(py::handle axis) {
  return {field<int>(axis, "cell"), field<int>(axis, "group"), field<int64_t>(axis, "step"),
          field<int64_t>(axis, "cell_stride"), field<int64_t>(axis, "group_stride")};
}

// `table_bits` maps a plan's table to its 3 x 256 words as bytes, or to None.
inline Output to_output(py::handle output, py::handle table_bits) {
  const py::object layout = output.attr("layout");
  Output result{field<int>(output, "tensor"),
                field<int64_t>(output, "offset"),
                {to_axis(layout.attr("x")), to_axis(layout.attr("y")),
                 field<int64_t>(layout, "channel_stride"), field<int>(layout, "copies"),
                 field<int64_t>(layout, "copy_stride")},
                {}};
  const py::object table = output.attr("table");
  if (const auto bits = table_bits(table).cast<std::optional<std::string>>()) {
    using Triple = std::array<float, 3>;
    result.table = {{},
                    field<float>(table, "range"),
                    field<Triple>(table, "mean"),
                    field<Triple>(table, "spread")};
    require(bits->size() == sizeof Table::entries, "a table has 3 x 256 words");
    bits->copy(reinterpret_cast<char*>(&result.table->entries), sizeof Table::entries);
  }
  return result;
}

inline Stage to_stage(py::handle stage, py::handle table_bits) {
  using Pair = std::pair<int, int>;
  Stage result;
  result.input = field<int>(stage, "input");
  std::tie(result.width, result.height) = field<Pair>(stage, "size");
  result.filter = to_filter(field<std::string>(stage, "filter"));
  result.precision = to_precision(field<std::string>(stage, "precision"));
  result.vertical_first = field<bool>(stage, "vertical_first");
  const py::object canvas = stage.attr("canvas");
  const auto [width, height] = field<Pair>(canvas, "size");
  const auto [left, top] = field<Pair>(canvas, "corner");
  const auto fill = field<std::array<uint8_t, 3>>(canvas, "fill");
  result.canvas = {width, height, left, top, {fill[0], fill[1], fill[2]}};
  for (py::handle output : stage.attr("outputs")) {
    result.outputs.push_back(to_output(output, table_bits));
  }
  return result;
}

// Registers `Program(plan, element_size, table_bits)`, backed by a subclass of the core's Program.
template <typename Compiled>
void bind_program(py::module_& module) {
  py::class_<Compiled>(module, "Program", py::module_local())
      .def(py::init([](py::handle plan, int element_size, py::handle table_bits) {
        const auto [width, height] = field<std::pair<int, int>>(plan, "size");
        std::vector<Stage> stages;
        for (py::handle stage : plan.attr("stages")) stages.push_back(to_stage(stage, table_bits));
        py::gil_scoped_release unlocked;
        return std::make_unique<Compiled>(width, height, element_size, stages);
      }));
}

inline std::optional<YuvMatrix> to_matrix(py::handle pixels) {
  const auto m = field<std::optional<std::array<int16_t, 6>>>(pixels, "matrix");
  if (!m) return {};
  return YuvMatrix{(*m)[0], (*m)[1], (*m)[2], (*m)[3], (*m)[4], (*m)[5]};
}

// `to_span` maps a plane's `memory` to the bytes that it covers.
template <typename ToSpan>
Image to_image(py::handle pixels, ToSpan&& to_span) {
  const auto planes = field<std::array<py::object, 3>>(pixels, "planes");
  std::array<PlaneView, 3> views;
  for (int c = 0; c < 3; ++c) {
    views[c] = {to_span(planes[c].attr("memory")), field<int64_t>(planes[c], "offset"),
                field<int64_t>(planes[c], "x_stride"), field<int64_t>(planes[c], "y_stride")};
  }
  const auto [width, height] = field<std::pair<int, int>>(pixels, "size");
  return make_image(width, height, views, to_matrix(pixels));
}

}  // namespace pyvlpre::bindings
