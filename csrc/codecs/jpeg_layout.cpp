#include "codecs/jpeg_layout.h"

#include <cstdint>

#include "core/check.h"

namespace pyvlpre::codecs {
namespace {

enum Marker {
  kBaseline = 0xC0,
  kExtended = 0xC1,
  kHuffmanTables = 0xC4,
  kRestart0 = 0xD0,
  kEnd = 0xD9,
  kScan = 0xDA,
  kQuantisers = 0xDB,
  kRestartInterval = 0xDD,
  kApplication0 = 0xE0,
  kApplication15 = 0xEF,
  kComment = 0xFE,
};

int byte_at(std::string_view data, size_t at) { return static_cast<uint8_t>(data[at]); }
int word_at(std::string_view data, size_t at) {
  return byte_at(data, at) << 8 | byte_at(data, at + 1);
}

bool read_frame(std::string_view frame, JpegLayout& layout) {
  if (layout.channels || (frame.size() != 9 && frame.size() != 15)) return false;
  layout.height = word_at(frame, 1);
  layout.width = word_at(frame, 3);
  layout.channels = byte_at(frame, 5);
  const int sampling = byte_at(frame, 7);
  layout.unit_width = 8 * (sampling >> 4);
  layout.unit_height = 8 * (sampling & 15);
  if (byte_at(frame, 0) != 8 || !layout.width || !layout.height) return false;
  if (frame.size() == 9) return layout.channels == 1 && sampling == 0x11;
  return layout.channels == 3 && (sampling == 0x11 || sampling == 0x21 || sampling == 0x22) &&
         byte_at(frame, 10) == 0x11 && byte_at(frame, 13) == 0x11;
}

}  // namespace

std::optional<JpegLayout> read_layout(std::string_view file) {
  if (file.substr(0, 2) != "\xFF\xD8") return {};
  JpegLayout layout;
  for (size_t at = 2; at + 4 <= file.size() && byte_at(file, at) == 0xFF;) {
    const int marker = byte_at(file, at + 1);
    const size_t length = word_at(file, at + 2);
    if (length < 2 || at + 2 + length > file.size()) return {};
    const std::string_view body = file.substr(at + 4, length - 2);
    if (marker == kBaseline || marker == kExtended) {
      if (!read_frame(body, layout)) return {};
      layout.height_at = at + 5;
    } else if (marker == kRestartInterval && body.size() == 2) {
      layout.restart_interval = word_at(body, 0);
    } else if (marker == kScan) {
      if (!layout.channels || body.empty() || byte_at(body, 0) != layout.channels) return {};
      layout.scan_at = at + 2 + length;
      return layout;
    } else if (marker >= kApplication0 && marker <= kApplication15) {
      const bool has_densities = body.size() >= 12 && body.substr(0, 4) == "JFIF";
      layout.has_metadata |= marker == kApplication0 + 1 || marker == kApplication0 + 2 ||
                             (has_densities && word_at(body, 8) != word_at(body, 10));
    } else if (marker != kHuffmanTables && marker != kQuantisers && marker != kComment) {
      return {};
    }
    at += 2 + length;
  }
  return {};
}

std::vector<size_t> restart_offsets(std::string_view file, const JpegLayout& layout) {
  if (!layout.restart_interval) return {};
  const int units =
      ceil_div(layout.width, layout.unit_width) * ceil_div(layout.height, layout.unit_height);
  const size_t count = ceil_div(units, layout.restart_interval);
  std::vector<size_t> offsets = {layout.scan_at};
  for (size_t at = layout.scan_at; (at = file.find('\xFF', at)) < file.size() - 1; at += 2) {
    const size_t marker = byte_at(file, at + 1);
    if (marker == 0) continue;  // it stands for the byte before it
    if (offsets.size() == count) return marker == kEnd ? offsets : std::vector<size_t>();
    if (marker != kRestart0 + (offsets.size() - 1) % 8) break;
    offsets.push_back(at + 2);
  }
  return {};
}

}  // namespace pyvlpre::codecs
