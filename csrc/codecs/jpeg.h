// One JPEG on several threads, through libjpeg-turbo.
#pragma once

#include <cstdint>
#include <string_view>

#include "codecs/jpeg_layout.h"
#include "cpu/pool.h"

namespace pyvlpre::codecs {

// Packed grey or RGB rows. Each side is the file's divided by `divisor`, 1, 2, 4 or 8, rounded up.
struct JpegTarget {
  uint8_t* pixels;
  int divisor;
};

// False if the library reports anything at all, even a warning. The target then holds rubbish.
bool decode_jpeg(std::string_view file, const JpegLayout& layout, JpegTarget target, int threads,
                 cpu::ParallelFor parallel_for);

}  // namespace pyvlpre::codecs
