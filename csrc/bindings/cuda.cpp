// pyvlpre._cuda. Memory arrives as contiguous tensors, of which only the address and size are read.
#include <utility>

#include "bindings/convert.h"
#include "cuda/conversion.h"
#include "cuda/job.h"

namespace pyvlpre::bindings {
namespace {

// Conversions come first.
struct Job {
  std::vector<cuda::ConversionLaunch> conversions;
  std::vector<cuda::Launch> launches;
};

// A stack's memory may be `Apart`, of media/pixels.py.
std::vector<Image> images_of(const Pixels& pixels) {
  const py::handle memory = std::get<0>(std::get<1>(pixels)[0]);
  if (!py::isinstance<py::tuple>(memory)) return to_images(pixels, span_of_tensor);
  const auto [tensors, each] = memory.cast<std::pair<py::tuple, int64_t>>();
  Pixels one = pixels;
  auto& [size, planes, matrix, stack_height, stack_stride] = one;
  require(each > 0 && stack_stride == each, "the pictures must be a tensor apart");
  const int64_t first = std::get<1>(planes[0]) / each, end = first + std::exchange(stack_height, 1);
  for (PlaneFields& plane : planes) std::get<1>(plane) -= first * each;
  std::vector<Image> images;
  for (int64_t n = first; n < end; ++n) {
    const Span own{address_of_tensor(tensors[n]), each};
    images.push_back(to_images(one, [&](py::handle) { return own; })[0]);
  }
  return images;
}

// `Coded` of media/pixels.py, its planes and its tables on the device, and its target.
using Conversion = std::tuple<py::object, std::array<PlaneFields, 3>,
                              std::optional<std::array<py::object, 3>>, py::object>;

std::vector<cuda::CodedPicture> to_pictures(const std::vector<Conversion>& work) {
  std::vector<cuda::CodedPicture> pictures;
  for (const auto& [coded, planes, tables, rgb] : work) {
    cuda::CodedPicture& it = pictures.emplace_back();
    std::tie(it.width, it.height) = field<std::pair<int, int>>(coded, "size");
    std::tie(it.halves_x, it.halves_y) = field<std::pair<bool, bool>>(coded, "halves");
    for (int p = 0; p < 3; ++p) {
      const auto& [memory, offset, x_stride, y_stride] = planes[p];
      it.planes[p] = {span_of_tensor(memory), offset, x_stride, y_stride};
    }
    if (const py::object colours = attribute(coded, "colours"); !colours.is_none()) {
      it.colours = to_ten_bit_colours(colours);
    }
    it.matrix = field<std::optional<TenBitMatrix>>(coded, "matrix");
    if (tables) {
      const auto& [shares, gains, bytes] = *tables;
      it.tables = {span_of_tensor(shares), span_of_tensor(gains), span_of_tensor(bytes)};
    }
    it.rgb = span_of_tensor(rgb);
  }
  return pictures;
}

Job describe(const std::vector<Conversion>& conversions, const std::vector<Work>& work,
             const std::vector<py::object>& tensors, py::handle scratch) {
  std::vector<Span> outputs;
  for (const py::object& tensor : tensors) outputs.push_back(span_of_tensor(tensor));
  const std::vector<Item> items = to_items<cuda::CompiledProgram>(work, outputs, images_of);
  return {cuda::launches_for(to_pictures(conversions)),
          cuda::launches_for(items, span_of_tensor(scratch))};
}

// Returns the number of launches.
size_t launch(const Job& job, int device, uintptr_t handle) {
  void* stream = reinterpret_cast<void*>(handle);
  py::gil_scoped_release unlocked;
  for (const auto& it : job.conversions) cuda::launch(it, device, stream);
  for (const auto& it : job.launches) cuda::launch(it, device, stream);
  return job.conversions.size() + job.launches.size();
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  using cuda::CompiledProgram;
  bind_program<std::unique_ptr<CompiledProgram>, int>(module)
      .def_property_readonly("constant_bytes", &CompiledProgram::constant_bytes)
      .def_property_readonly("scratch_bytes", &CompiledProgram::scratch_bytes)
      .def("write_constants", [](CompiledProgram& program, py::handle host, py::handle device) {
        const Span here = span_of_tensor(host), there = span_of_tensor(device);
        py::gil_scoped_release unlocked;
        program.write_constants(here, there);
      });
  module.def("prepare_device", cuda::prepare_device);
  py::class_<Job>(module, "Job", py::module_local()).def(py::init(&describe));
  module.def("launch", launch);
}

}  // namespace pyvlpre::bindings
