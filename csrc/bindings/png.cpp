// pyvlpre._png
#include "codecs/png.h"

#include "bindings/target.h"

namespace pyvlpre::bindings {
namespace {

// Whether it succeeded, and whether every pixel is opaque.
std::pair<bool, bool> decode(const py::bytes& bytes, const py::buffer& target, int width,
                             int height, int channels) {
  require(is_side(width) && is_side(height), "a side must be 1 to 16777216 pixels long");
  require(channels == 1 || channels == 3 || channels == 4, "a pixel has 1, 3 or 4 channels");
  const std::string_view stream = bytes;
  const py::buffer_info held = target.request(true);
  codecs::PngRows rows{nullptr, width, height, channels};
  rows.data = bytes_of(held, rows.stride() * height);
  py::gil_scoped_release unlocked;
  const bool is_sound = codecs::decode_png(stream, rows);
  return {is_sound, is_sound && (channels < 4 || codecs::is_opaque(rows))};
}

}  // namespace

PYBIND11_MODULE(_png, module) { module.def("decode", decode); }

}  // namespace pyvlpre::bindings
