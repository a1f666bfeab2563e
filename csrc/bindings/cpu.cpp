// pyvlpre._cpu
#include <sys/mman.h>

#include <cstring>
#include <utility>

#include "bindings/convert.h"
#include "bindings/scattered.h"
#include "cpu/colour.h"
#include "cpu/executor.h"
#include "cpu/floats.h"
#include "cpu/pool.h"
#include "cpu/ten_bits.h"

namespace pyvlpre::bindings {
namespace {

// Holds Python buffers in place while their memory is in use.
class Buffers {
 public:
  // From the lowest to the highest byte of a buffer with any strides.
  Span span(py::handle object, bool writable) {
    const py::buffer_info& info = held_.emplace_back(object.cast<py::buffer>().request(writable));
    auto* data = static_cast<uint8_t*>(info.ptr);
    if (info.size == 0) return {data, 0};
    int64_t lowest = 0, end = info.itemsize;
    for (py::ssize_t axis = 0; axis < info.ndim; ++axis) {
      const int64_t run = checked_mul(info.shape[axis] - 1, info.strides[axis]);
      int64_t& bound = run < 0 ? lowest : end;
      bound = checked_add(bound, run);
    }
    require(!writable || (lowest == 0 && end == info.size * info.itemsize),
            "an output must be contiguous");
    return {data + lowest, end - lowest};
  }

 private:
  std::vector<py::buffer_info> held_;
};

using Programs = std::vector<std::unique_ptr<cpu::CompiledProgram>>;

// Those that Python has dropped, to make room for new ones. The next call of `compile` frees them
// without the GIL, which guards this list.
Programs& dropped = *new Programs;

struct FreeLater {
  void operator()(cpu::CompiledProgram* program) const { dropped.emplace_back(program); }
};
using HeldProgram = std::unique_ptr<cpu::CompiledProgram, FreeLater>;

std::vector<HeldProgram> compile(const std::vector<py::object>& plans, const std::string& dtype,
                                 int threads) {
  std::vector<GivenPlan> given(plans.begin(), plans.end());
  Programs old = std::exchange(dropped, {}), made(given.size());
  {
    py::gil_scoped_release unlocked;
    old.clear();
    cpu::parallel_for(given.size(), threads, [&](size_t n) {
      const auto& [width, height, stages] = given[n];
      made[n] = std::make_unique<cpu::CompiledProgram>(width, height, to_element(dtype), stages);
    });
    given.clear();
  }
  std::vector<HeldProgram> programs;
  for (auto& program : made) programs.emplace_back(program.release());
  return programs;
}

std::vector<size_t> run(const std::vector<Work>& work, const std::vector<py::object>& tensors,
                        const std::string& instruction_set, int threads) {
  const cpu::Kernels& kernels = cpu::kernels_named(instruction_set);
  Buffers buffers;
  std::vector<Span> outputs;
  for (const py::object& tensor : tensors) {
    if (py::isinstance<py::buffer>(tensor)) {
      outputs.push_back(buffers.span(tensor, true));
      continue;
    }
    require(field<bool>(tensor, "is_cpu") && tensor.attr("is_contiguous")().cast<bool>(),
            "an output must be contiguous, and on the CPU");
    outputs.push_back(span_of_tensor(tensor));
  }
  const auto images_of = [&](const Pixels& pixels) -> std::vector<Image> {
    const py::handle memory = std::get<0>(std::get<1>(pixels)[0]);
    if (py::isinstance<Scattered>(memory)) {
      if (const auto image = memory.cast<const Scattered&>().image_of(pixels)) return {*image};
    }
    return to_images(pixels, [&](py::handle it) { return buffers.span(it, false); });
  };
  std::vector<Item> items = to_items<cpu::CompiledProgram>(work, outputs, images_of);
  py::gil_scoped_release unlocked;
  return cpu::execute(std::exchange(items, {}), kernels, threads);
}

bool to_levels(py::handle floats, py::handle levels, const std::string& instruction_set,
               int threads) {
  const cpu::Kernels& kernels = cpu::kernels_named(instruction_set);
  Buffers buffers;
  const Span from = buffers.span(floats, false), to = buffers.span(levels, true);
  py::gil_scoped_release unlocked;
  return cpu::to_levels(from, to, kernels, threads);
}

using WordPlanes = std::array<std::pair<py::object, int64_t>, 3>;  // each with its stride

cpu::TenBitFrame to_frame(const WordPlanes& planes, std::pair<int, int> size, Buffers& buffers) {
  cpu::TenBitFrame frame{size.first, size.second, {}, {}};
  for (int p = 0; p < 3; ++p) {
    frame.planes[p] = buffers.span(planes[p].first, false);
    frame.strides[p] = planes[p].second;
  }
  return frame;
}

bool convert_ten_bits(const WordPlanes& planes, std::pair<int, int> size, py::handle colours,
                      py::handle rgb, const std::string& instruction_set) {
  const cpu::Kernels& kernels = cpu::kernels_named(instruction_set);
  Buffers buffers;
  const cpu::TenBitFrame frame = to_frame(planes, size, buffers);
  const TenBitColours given = to_ten_bit_colours(colours);
  const Span target = buffers.span(rgb, true);
  py::gil_scoped_release unlocked;
  return cpu::convert_ten_bits(frame, given, target, kernels);
}

ColourTables to_tables(const std::array<py::object, 3>& tables, Buffers& buffers) {
  return {buffers.span(tables[0], false), buffers.span(tables[1], false),
          buffers.span(tables[2], false)};
}

void convert_colours(const Pixels& pixels, const std::array<py::object, 3>& tables, py::handle rgb,
                     const std::string& instruction_set, int threads) {
  const cpu::Kernels& kernels = cpu::kernels_named(instruction_set);
  Buffers buffers;
  const auto images = to_images(pixels, [&](py::handle it) { return buffers.span(it, false); });
  require(images.size() == 1, "an image cannot be a stack of pictures");
  const ColourTables checked = to_tables(tables, buffers);
  const Span target = buffers.span(rgb, true);
  py::gil_scoped_release unlocked;
  cpu::convert_colours(images[0], checked, target, kernels, threads);
}

void convert_ten_bit_colours(const WordPlanes& planes, std::pair<int, int> size, bool is_halved,
                             const TenBitMatrix& matrix, const std::array<py::object, 3>& tables,
                             py::handle rgb, const std::string& instruction_set, int threads) {
  const cpu::Kernels& kernels = cpu::kernels_named(instruction_set);
  Buffers buffers;
  const cpu::TenBitFrame frame = to_frame(planes, size, buffers);
  const ColourTables checked = to_tables(tables, buffers);
  const Span target = buffers.span(rgb, true);
  py::gil_scoped_release unlocked;
  cpu::convert_colours(frame, is_halved, matrix, checked, target, kernels, threads);
}

// Copies each source to its offset in the target, in pieces that the pool's threads share.
void pack(const std::vector<std::pair<py::object, int64_t>>& sources, py::handle target,
          int threads) {
  constexpr int64_t kPiece = 1 << 20;
  Buffers buffers;
  const Span all = buffers.span(target, true);
  std::vector<std::pair<uint8_t*, Span>> pieces;
  for (const auto& [source, offset] : sources) {
    const Span from = buffers.span(source, false);
    require(offset >= 0 && offset <= all.size - from.size, "a source reaches outside the target");
    for (int64_t at = 0; at < from.size; at += kPiece) {
      pieces.push_back(
          {all.data + offset + at, {from.data + at, std::min(kPiece, from.size - at)}});
    }
  }
  py::gil_scoped_release unlocked;
  cpu::parallel_for(pieces.size(), all.size > kPiece ? threads : 1, [&](size_t n) {
    std::memcpy(pieces[n].first, pieces[n].second.data, pieces[n].second.size);
  });
}

// The leading fields of the structure in Arrow's C data interface.
struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  void** buffers;
  ArrowArray** children;
};

// The bytes of an exported array, which stays alive for as long as this does.
struct Exported {
  py::capsule owner;
  void* data;
  int64_t size;
};

std::optional<Exported> exported(const py::capsule& capsule, int64_t size) {
  const auto* array = static_cast<ArrowArray*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array"));
  if (!array) throw py::error_already_set();
  if (array->n_children) array = array->children[0];
  if (array->length != size || array->offset != 0 || array->n_buffers != 2) return {};
  return Exported{capsule, array->buffers[1], size};
}

// Lets the system take a mapping's pages back when it must. Python's own call would hold the GIL.
void advise_idle(py::handle mapping) {
  Buffers buffers;
  [[maybe_unused]] const Span memory = buffers.span(mapping, true);
  py::gil_scoped_release unlocked;
#ifdef MADV_FREE
  madvise(memory.data, memory.size, MADV_FREE);
#endif
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::available_kernels()) names.push_back(kernels->name);
  return names;
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  bind_program<HeldProgram>(module);
  module.def("compile", compile);
  module.def("run", run);
  module.def("to_levels", to_levels);
  module.def("convert_ten_bits", convert_ten_bits);
  module.def("convert_colours", convert_colours);
  module.def("convert_ten_bit_colours", convert_ten_bit_colours);
  module.def("pack", pack);
  module.def("exported", exported);
  py::class_<Exported>(module, "Exported", py::buffer_protocol()).def_buffer([](Exported& it) {
    return py::buffer_info(static_cast<uint8_t*>(it.data), it.size);
  });
  py::class_<Scattered>(module, "Scattered", py::buffer_protocol())
      .def(py::init<uintptr_t, int, int, py::object>())
      .def_buffer(&Scattered::buffer);
  module.def("advise_huge_pages",
             [](py::handle memory) { cpu::advise_huge_pages(Buffers().span(memory, true)); });
  module.def("advise_idle", advise_idle);
  module.def("instruction_sets", instruction_sets);
  module.attr("parallel_for") = py::capsule(reinterpret_cast<void*>(&cpu::parallel_for));
}

}  // namespace pyvlpre::bindings
