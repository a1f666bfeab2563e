// pyvlpre._jpeg
#include "codecs/jpeg.h"

#include <pybind11/stl.h>

#include "bindings/target.h"
#include "codecs/jpeg_file.h"

namespace pyvlpre::bindings {
namespace {

cpu::ParallelFor parallel_for;  // that of pyvlpre._cpu, so that one pool bounds all threads

py::object header(const py::bytes& start) {
  const auto layout = codecs::read_layout(start);
  if (!layout) return py::none();
  return py::make_tuple(py::make_tuple(layout->width, layout->height), layout->channels,
                        layout->has_metadata);
}

using Size = std::pair<int, int>;

// Of each file that has the common form and no metadata.
std::vector<std::optional<Size>> bare_sizes(const std::vector<std::string>& paths, size_t length,
                                            int threads) {
  std::vector<std::optional<Size>> sizes(paths.size());
  py::gil_scoped_release unlocked;
  parallel_for(paths.size(), threads, [&](size_t n) {
    const auto layout = codecs::read_layout(codecs::start_of_file(paths[n], length));
    if (layout && !layout->has_metadata) sizes[n] = {layout->width, layout->height};
  });
  return sizes;
}

// Flags that another thread may set.
struct Stops {
  explicit Stops(const py::args& given) {
    for (const py::handle it : given) {
      flags.push_back(bytes_of(held.emplace_back(it.cast<py::buffer>().request(true)), 1));
    }
  }

  std::vector<py::buffer_info> held;
  std::vector<const uint8_t*> flags;
};

// A path or else the content, the most bytes to read, and the size that the picture must have.
using File = std::tuple<bool, py::bytes, size_t, Size>;

// A file's content, and its layout if it has the common form and its expected size.
class Loaded {
 public:
  // Needs no GIL. `text` is the file's path or content.
  Loaded(const File& file, std::string_view text) : given_(text), is_path_(std::get<0>(file)) {
    if (is_path_) read_ = codecs::start_of_file(std::string(text), std::get<2>(file));
    layout = codecs::read_layout(content());
    if (layout && Size(layout->width, layout->height) != std::get<3>(file)) layout.reset();
  }

  std::string_view content() const { return is_path_ ? read_ : given_; }

  std::optional<codecs::JpegLayout> layout;

 private:
  std::string read_;
  std::string_view given_;
  bool is_path_;
};

std::vector<std::string_view> texts_of(const std::vector<File>& files) {
  std::vector<std::string_view> texts;
  for (const File& it : files) texts.push_back(std::get<1>(it));
  return texts;
}

// One after the other, each with room for three channels. Returns the channels of each, or 0 if
// it could not be decoded.
std::vector<int> decode_all(const std::vector<File>& files, const py::buffer& target,
                            const py::args& given_stops) {
  std::vector<int64_t> starts = {0};
  for (const auto& [is_path, text, most, size] : files) {
    require(is_side(size.first) && is_side(size.second),
            "a side must be 1 to 16777216 pixels long");
    starts.push_back(checked_add(starts.back(), int64_t{3} * size.first * size.second));
  }
  const py::buffer_info held = target.request(true);
  uint8_t* pixels = bytes_of(held, starts.back());
  const Stops stops(given_stops);
  std::vector<int> channels(files.size());
  const std::vector<std::string_view> texts = texts_of(files);
  py::gil_scoped_release unlocked;
  for (size_t n = 0; n < files.size(); ++n) {
    const Loaded it(files[n], texts[n]);
    const codecs::JpegTarget own{pixels + starts[n], 1, stops.flags};
    if (it.layout && codecs::decode_jpeg(it.content(), *it.layout, own, 1, parallel_for)) {
      channels[n] = it.layout->channels;
    }
  }
  return channels;
}

// A file's range in the target, the start within that and the pitch of each plane, and whether Cb
// and Cr have half the width and half the height.
using Planes =
    std::tuple<size_t, size_t, std::vector<std::pair<size_t, int>>, std::pair<bool, bool>>;

// One after the other, into the buffer that `allocate` gives for a number of bytes. Returns the
// planes of those that could be decoded.
std::vector<std::optional<Planes>> decode_planes(const std::vector<File>& files,
                                                 const py::function& allocate, int threads,
                                                 const py::args& given_stops) {
  const std::vector<std::string_view> texts = texts_of(files);
  std::vector<Loaded> loaded;
  std::vector<size_t> starts = {0};
  {
    py::gil_scoped_release unlocked;
    for (size_t n = 0; n < files.size(); ++n) {
      const auto& layout = loaded.emplace_back(files[n], texts[n]).layout;
      starts.push_back(starts.back() + (layout ? codecs::JpegPlanes(*layout).starts[3] : 0));
    }
  }
  std::vector<std::optional<Planes>> found(files.size());
  if (starts.back() == 0) return found;
  const py::buffer_info held = allocate(starts.back()).cast<py::buffer>().request(true);
  uint8_t* memory = bytes_of(held, starts.back());
  const Stops stops(given_stops);
  py::gil_scoped_release unlocked;
  for (size_t n = 0; n < files.size(); ++n) {
    const auto& layout = loaded[n].layout;
    const codecs::JpegTarget own{memory + starts[n], 1, stops.flags, false, true};
    if (!layout || !codecs::decode_jpeg(loaded[n].content(), *layout, own, threads, parallel_for))
      continue;
    const codecs::JpegPlanes planes(*layout);
    std::vector<std::pair<size_t, int>> places;
    for (int p = 0; p < layout->channels; ++p)
      places.emplace_back(planes.starts[p], planes.pitches[p]);
    const std::pair halves(layout->unit_width > 8, layout->unit_height > 8);
    found[n] = Planes(starts[n], starts[n + 1], places, halves);
  }
  return found;
}

bool decode(const py::bytes& bytes, const py::buffer& target, int divisor, int threads,
            const py::args& given_stops) {
  const std::string_view file = bytes;
  const auto layout = codecs::read_layout(file);
  require(layout.has_value(), "the file is not of the common form");
  require(divisor == 1 || divisor == 2 || divisor == 4 || divisor == 8, "an unknown divisor");
  const py::buffer_info held = target.request(true);
  const int64_t count =
      int64_t{ceil_div(layout->width, divisor)} * ceil_div(layout->height, divisor);
  const int pixel_bytes = held.size == 4 * count ? 4 : layout->channels;
  const Stops stops(given_stops);
  const codecs::JpegTarget rows{bytes_of(held, count * pixel_bytes), divisor, stops.flags,
                                pixel_bytes == 4};
  py::gil_scoped_release unlocked;
  return codecs::decode_jpeg(file, *layout, rows, threads, parallel_for);
}

}  // namespace

PYBIND11_MODULE(_jpeg, module) {
  const py::capsule pool = py::module_::import("pyvlpre._cpu").attr("parallel_for");
  parallel_for = reinterpret_cast<cpu::ParallelFor>(pool.get_pointer());
  module.def("header", header);
  module.def("bare_sizes", bare_sizes);
  module.def("decode", decode);
  module.def("decode_all", decode_all);
  module.def("decode_planes", decode_planes);
}

}  // namespace pyvlpre::bindings
