// One JPEG on several threads, through libjpeg-turbo.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "codecs/jpeg_layout.h"
#include "cpu/pool.h"

namespace pyvlpre::codecs {

// Packed grey or RGB rows. Each side is the file's divided by `divisor`, 1, 2, 4 or 8, rounded up.
struct JpegTarget {
  uint8_t* pixels;
  int divisor;
  std::vector<const uint8_t*> stops = {};  // another thread may set one of these to end the work
  bool has_four_bytes = false;             // in a pixel: RGB and 255, as in Pillow's memory
  bool is_planes = false;  // instead, the file's own planes at their full size; see JpegPlanes
};

// Y, and then any Cb and Cr, one after the other. Each is padded to whole units.
struct JpegPlanes {
  explicit JpegPlanes(const JpegLayout& layout);

  int pitches[3];
  int unit_rows[3];  // of samples in a row of units
  size_t starts[4];  // and their end
};

// False if the library reports anything at all, even a warning, or if the work was stopped. The
// target then holds rubbish.
bool decode_jpeg(std::string_view file, const JpegLayout& layout, JpegTarget target, int threads,
                 cpu::ParallelFor parallel_for);

}  // namespace pyvlpre::codecs
