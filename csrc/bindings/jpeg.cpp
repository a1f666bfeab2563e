// pyvlpre._jpeg
#include "codecs/jpeg.h"

#include "bindings/target.h"

namespace pyvlpre::bindings {
namespace {

cpu::ParallelFor parallel_for;  // that of pyvlpre._cpu, so that one pool bounds all threads

py::object header(const py::bytes& start) {
  const auto layout = codecs::read_layout(start);
  if (!layout) return py::none();
  return py::make_tuple(py::make_tuple(layout->width, layout->height), layout->channels,
                        layout->has_metadata);
}

bool decode(const py::bytes& bytes, const py::buffer& target, int divisor, int threads,
            const py::args& stops) {
  const std::string_view file = bytes;
  const auto layout = codecs::read_layout(file);
  require(layout.has_value(), "the file is not of the common form");
  require(divisor == 1 || divisor == 2 || divisor == 4 || divisor == 8, "an unknown divisor");
  const py::buffer_info held = target.request(true);
  const int64_t count =
      int64_t{ceil_div(layout->width, divisor)} * ceil_div(layout->height, divisor);
  const int pixel_bytes = held.size == 4 * count ? 4 : layout->channels;
  codecs::JpegTarget rows{bytes_of(held, count * pixel_bytes), divisor, {}, pixel_bytes == 4};
  std::vector<py::buffer_info> flags;
  for (const py::handle it : stops) {
    rows.stops.push_back(bytes_of(flags.emplace_back(it.cast<py::buffer>().request(true)), 1));
  }
  py::gil_scoped_release unlocked;
  return codecs::decode_jpeg(file, *layout, rows, threads, parallel_for);
}

}  // namespace

PYBIND11_MODULE(_jpeg, module) {
  const py::capsule pool = py::module_::import("pyvlpre._cpu").attr("parallel_for");
  parallel_for = reinterpret_cast<cpu::ParallelFor>(pool.get_pointer());
  module.def("header", header);
  module.def("decode", decode);
}

}  // namespace pyvlpre::bindings
