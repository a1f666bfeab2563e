// pyvlpre._cuda. Memory arrives as (address, size), taken from torch's tensors.
#include "bindings/convert.h"
#include "cuda/job.h"

namespace pyvlpre::bindings {
namespace {

Span to_span(py::handle memory) {
  const auto [address, size] = memory.cast<std::pair<uintptr_t, int64_t>>();
  return {reinterpret_cast<uint8_t*>(address), size};
}

struct BoundJob {
  std::vector<Work> work;  // keeps the programs alive
  cuda::Job job;
};

BoundJob make_job(std::vector<Work> work, const std::vector<py::object>& tensors) {
  std::vector<Span> outputs;
  for (const py::object& tensor : tensors) outputs.push_back(to_span(tensor));
  cuda::Job job(to_items<cuda::CompiledProgram>(work, outputs, to_span));
  return {std::move(work), std::move(job)};
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  bind_program<cuda::CompiledProgram>(module).def_property_readonly(
      "workspace_bytes", [](const cuda::CompiledProgram& program) {
        return program.scratch_bytes() + static_cast<int64_t>(program.constants().size());
      });
  py::class_<BoundJob>(module, "Job", py::module_local())
      .def(py::init(&make_job))
      .def_property_readonly("description_bytes",
                             [](const BoundJob& it) { return it.job.description_bytes(); })
      .def_property_readonly("workspace_bytes",
                             [](const BoundJob& it) { return it.job.workspace_bytes(); })
      .def("describe",
           [](BoundJob& it, py::handle description, py::handle workspace) {
             it.job.describe(to_span(description), to_span(workspace));
           })
      .def("run", [](const BoundJob& it, int device, uintptr_t stream) {
        py::gil_scoped_release unlocked;
        return it.job.run(device, reinterpret_cast<void*>(stream));
      });
}

}  // namespace pyvlpre::bindings
