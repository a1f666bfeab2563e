// A PNG's compressed rows to pixels, through libdeflate.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace pyvlpre::codecs {

// Rows of 1, 3 or 4 bytes a pixel. Each has one more byte in front, which names its filter.
struct PngRows {
  uint8_t* data;
  int width;
  int height;
  int channels;

  size_t stride() const { return 1 + size_t(width) * channels; }
};

// False unless the zlib stream is sound, and holds exactly these rows.
bool decode_png(std::string_view stream, const PngRows& rows);

// Of four channels.
bool is_opaque(const PngRows& rows);

}  // namespace pyvlpre::codecs
