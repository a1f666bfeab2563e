// Where things lie in a JPEG file. This is all the parsing that is not left to libjpeg-turbo.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

namespace pyvlpre::codecs {

struct JpegLayout {
  int width = 0;
  int height = 0;
  int channels = 0;
  bool has_metadata = false;  // that can hold an orientation, a profile or a shape of pixels
  int unit_width = 0;         // of the blocks that are coded together, in pixels
  int unit_height = 0;
  int restart_interval = 0;  // in such units
  size_t height_at = 0;      // offsets in the file
  size_t scan_at = 0;
};

// Only of the common form: 8 bits, one Huffman-coded scan, and grey, 4:4:4, 4:2:2 or 4:2:0. `file`
// need not go on past the header.
std::optional<JpegLayout> read_layout(std::string_view file);

// Where the data of each restart interval begin. Empty unless every marker is there, in its turn.
std::vector<size_t> restart_offsets(std::string_view file, const JpegLayout& layout);

}  // namespace pyvlpre::codecs
