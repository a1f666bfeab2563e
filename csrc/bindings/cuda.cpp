// pyvlpre._cuda. Memory arrives as contiguous tensors, of which only the address and size are read.
#include "bindings/convert.h"
#include "cuda/job.h"

namespace pyvlpre::bindings {
namespace {

// Returns the number of launches.
size_t run(const std::vector<Work>& work, const std::vector<py::object>& tensors,
           py::handle scratch, int device, uintptr_t stream) {
  std::vector<Span> outputs;
  for (const py::object& tensor : tensors) outputs.push_back(span_of_tensor(tensor));
  const auto images_of = [](const Pixels& it) { return to_images(it, span_of_tensor); };
  const std::vector<cuda::Launch> launches = cuda::launches_for(
      to_items<cuda::CompiledProgram>(work, outputs, images_of), span_of_tensor(scratch));
  py::gil_scoped_release unlocked;
  for (const cuda::Launch& it : launches) cuda::launch(it, device, reinterpret_cast<void*>(stream));
  return launches.size();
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
  module.def("run", run);
}

}  // namespace pyvlpre::bindings
