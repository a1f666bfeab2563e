// From the Python side's plans and pixels to the core's structures. Shared by the extensions.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>
#include <string>
#include <tuple>
#include <unordered_map>

#include "core/check.h"
#include "core/colours.h"
#include "core/job.h"

namespace pyvlpre::bindings {

namespace py = pybind11;

// `name` must be a literal. Python finds an attribute several times as fast by an interned name.
inline py::object attribute(py::handle object, const char* name) {
  thread_local std::unordered_map<const char*, PyObject*> names;
  PyObject*& interned = names[name];
  if (!interned && !(interned = PyUnicode_InternFromString(name))) throw py::error_already_set();
  return py::getattr(object, interned);
}

template <typename T>
T field(py::handle object, const char* name) {
  try {
    return attribute(object, name).cast<T>();
  } catch (const py::cast_error&) {
    throw std::invalid_argument(std::string(name) + " has the wrong type or is out of range");
  }
}

inline Filter to_filter(const std::string& name) {
  static const std::map<std::string, Filter> filters = {
      {"bilinear", Filter::kBilinear},
      {"bicubic", Filter::kBicubic},
      {"lanczos", Filter::kLanczos},
      {"box", Filter::kBox},
      {"hamming", Filter::kHamming},
      {"aliased-bilinear", Filter::kAliasedBilinear},
      {"aliased-bicubic", Filter::kAliasedBicubic},
      {"pillow-nearest", Filter::kPillowNearest},
      {"nearest", Filter::kTorchNearest},
      {"nearest-exact", Filter::kTorchNearestExact},
      {"nearest-exact-fused", Filter::kTorchNearestExactFused},
  };
  require(filters.count(name), "unknown filter");
  return filters.at(name);
}

inline Precision to_precision(const std::string& name) {
  if (name == "pillow") return Precision::kPillow;
  if (name == "float") return Precision::kFloat;
  require(name == "torchvision", "unknown precision");
  return Precision::kTorchvision;
}

inline Digits to_digits(py::handle layout, const char* name) {
  Digits digits;
  for (const auto& [count, stride] : field<std::vector<std::pair<int, int64_t>>>(layout, name)) {
    digits.push_back({count, stride});
  }
  return digits;
}

inline Element to_element(const std::string& name) {
  if (name == "torch.uint8") return Element::kUint8;
  if (name == "torch.float16") return Element::kFloat16;
  if (name == "torch.bfloat16") return Element::kBFloat16;
  if (name == "rgbx") return Element::kRgbx;
  require(name == "torch.float32", "unknown element type");
  return Element::kFloat32;
}

inline Table to_table(py::handle table) {
  using Triple = std::array<float, 3>;
  Table result{{},
               field<float>(table, "range"),
               field<Triple>(table, "mean"),
               field<Triple>(table, "spread")};
  const py::object bytes = attribute(table, "data");
  const auto data = bytes.cast<std::string_view>();
  require(data.size() == sizeof result.values, "a table has 3 x 256 float32 values");
  data.copy(reinterpret_cast<char*>(&result.values), data.size());
  return result;
}

inline Output to_output(py::handle window) {
  const py::object layout = attribute(window, "layout");
  const auto [left, top] = field<std::pair<int, int>>(window, "corner");
  const auto [copies, copy_stride] = field<std::pair<int, int64_t>>(layout, "copies");
  return {field<int>(window, "tensor"),
          left,
          top,
          {to_digits(layout, "x"),
           to_digits(layout, "y"),
           field<std::array<int64_t, 3>>(layout, "channels"),
           {copies, copy_stride}},
          to_table(attribute(window, "table"))};
}

inline Finish to_finish(py::handle finish) {
  Finish result{field<bool>(finish, "clamps"), field<bool>(finish, "rounds")};
  std::copy_n(field<std::array<float, 3>>(finish, "mean").begin(), 3, result.mean);
  std::copy_n(field<std::array<float, 3>>(finish, "spread").begin(), 3, result.spread);
  return result;
}

inline Stage to_stage(py::handle stage) {
  using Pair = std::pair<int, int>;
  Stage result;
  result.input = field<int>(stage, "input");
  if (const auto box = field<std::optional<std::array<int, 4>>>(stage, "region")) {
    result.region = {(*box)[0], (*box)[1], (*box)[2], (*box)[3]};
  }
  if (const auto edges = field<std::optional<std::array<float, 4>>>(stage, "edges")) {
    result.across = {(*edges)[0], (*edges)[2]};
    result.down = {(*edges)[1], (*edges)[3]};
  }
  std::tie(result.width, result.height) = field<Pair>(stage, "size");
  result.filter = to_filter(field<std::string>(stage, "filter"));
  result.precision = to_precision(field<std::string>(stage, "precision"));
  result.vertical_first = field<bool>(stage, "vertical_first");
  if (result.precision == Precision::kFloat) result.finish = to_finish(attribute(stage, "finish"));
  const py::object canvas = attribute(stage, "canvas");
  const auto [width, height] = field<Pair>(canvas, "size");
  const auto [left, top] = field<Pair>(canvas, "corner");
  const auto fill = field<std::array<uint8_t, 3>>(canvas, "fill");
  result.canvas = {width, height, left, top, {fill[0], fill[1], fill[2]}};
  for (py::handle window : attribute(stage, "windows")) result.outputs.push_back(to_output(window));
  return result;
}

inline TenBitColours to_ten_bit_colours(py::handle colours) {
  const auto it = colours.cast<std::array<int, 7>>();
  return {it[0], it[1], it[2], it[3], it[4] != 0, it[5] != 0, it[6] != 0};
}

struct GivenPlan {
  explicit GivenPlan(py::handle plan) {
    std::tie(width, height) = field<std::pair<int, int>>(plan, "size");
    for (py::handle stage : attribute(plan, "stages")) stages.push_back(to_stage(stage));
  }

  int width, height;
  std::vector<Stage> stages;
};

// Registers `Program(plan, str(dtype), *settings)`, backed by a subclass of the core's Program.
template <typename Holder, typename... Settings>
auto bind_program(py::module_& module) {
  using Compiled = typename Holder::element_type;
  return py::class_<Compiled, Holder>(module, "Program", py::module_local())
      .def(py::init([](py::handle plan, const std::string& dtype, Settings... settings) {
        const GivenPlan it(plan);
        py::gil_scoped_release unlocked;
        return Holder(new Compiled(it.width, it.height, to_element(dtype), it.stages, settings...));
      }));
}

inline uint8_t* address_of_tensor(py::handle tensor) {
  return reinterpret_cast<uint8_t*>(attribute(tensor, "data_ptr")().cast<uintptr_t>());
}

// Of a contiguous tensor, on any device.
inline Span span_of_tensor(py::handle tensor) {
  if (tensor.is_none()) return {nullptr, 0};
  return {address_of_tensor(tensor), field<int64_t>(tensor, "nbytes")};
}

// `Pixels` and `Plane` in media/pixels.py. They are read by position, which is faster than by name.
using PlaneFields = std::tuple<py::object, int64_t, int64_t, int64_t>;
using Pixels = std::tuple<std::pair<int, int>, std::array<PlaneFields, 3>,
                          std::optional<std::array<int16_t, 6>>, int, int64_t>;

// One for each picture of the stack. `to_span` maps a plane's `memory` to the bytes that it covers.
template <typename ToSpan>
std::vector<Image> to_images(const Pixels& pixels, ToSpan&& to_span) {
  const auto& [size, planes, m, stack_height, stack_stride] = pixels;
  std::array<PlaneView, 3> views;
  for (int c = 0; c < 3; ++c) {
    const auto& [memory, offset, x_stride, y_stride] = planes[c];
    const bool shared = c > 0 && memory.is(std::get<0>(planes[0]));
    views[c] = {shared ? views[0].memory : to_span(memory), offset, x_stride, y_stride};
  }
  std::optional<YuvMatrix> matrix;
  if (m) matrix = {(*m)[0], (*m)[1], (*m)[2], (*m)[3], (*m)[4], (*m)[5]};
  std::vector<Image> images;
  for (int n = 0; n < stack_height; ++n) {
    images.push_back(make_image(size.first, size.second, views, matrix));
    for (PlaneView& view : views) view.offset = checked_add(view.offset, stack_stride);
  }
  return images;
}

// A program, a stack of pixels, and for each picture of the stack its offsets in the tensors.
using Work = std::tuple<py::object, Pixels, std::vector<std::vector<int64_t>>>;

template <typename Compiled, typename ImagesOf>
std::vector<Item> to_items(const std::vector<Work>& work, const std::vector<Span>& tensors,
                           ImagesOf&& images_of) {
  std::vector<Item> items;
  for (const auto& [compiled, pixels, places] : work) {
    const Compiled& program = py::cast<const Compiled&>(compiled);
    const std::vector<Image> images = images_of(pixels);
    require(images.size() == places.size(), "each picture of a stack needs its offsets");
    if (items.empty()) items.reserve(images.size());
    for (size_t n = 0; n < images.size(); ++n) {
      items.push_back(make_item(program, images[n], tensors, places[n]));
    }
  }
  return items;
}

}  // namespace pyvlpre::bindings
