#include "codecs/png.h"

#include <libdeflate.h>

#include <cstring>
#include <memory>
#include <vector>

namespace pyvlpre::codecs {
namespace {

enum Filter { kNone, kSub, kUp, kAverage, kPaeth };

// The compiler's own vectors, which serve every processor. A pixel is in the first lanes.
using Pixel = int16_t __attribute__((vector_size(16)));
using Bytes = uint8_t __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

template <int kCount>
Pixel load(const uint8_t* at) {
  uint32_t word = 0;
  std::memcpy(&word, at, kCount);
  return Pixel(__builtin_shufflevector(Bytes(Words{word}), Bytes{}, 0, 16, 1, 17, 2, 18, 3, 19, 4,
                                       20, 5, 21, 6, 22, 7, 23));
}

template <int kCount>
void store(uint8_t* at, Pixel pixel) {
  using Narrow = uint8_t __attribute__((vector_size(8)));
  const Narrow bytes = __builtin_convertvector(pixel, Narrow);
  std::memcpy(at, &bytes, kCount);
}

template <Filter kFilter>
Pixel predicted(Pixel left, Pixel up, Pixel corner) {
  if constexpr (kFilter == kSub) return left;
  if constexpr (kFilter == kAverage) return (left + up) >> 1;
  // The nearest to left + up - corner. That is the corner if it lies in the middle third between
  // the two others, and else the one that is farther from it.
  const Pixel low = left < up ? left : up, high = left < up ? up : left;
  const Pixel mark = 3 * corner - up - left;
  return mark <= low ? high : high <= mark ? low : corner;
}

bool are_zero(const uint8_t* at) {
  uint64_t words[3];
  std::memcpy(words, at, sizeof words);
  return (words[0] | words[1] | words[2]) == 0;
}

template <Filter kFilter, int kChannels>
void unfilter_row(uint8_t* row, const uint8_t* above, size_t length) {
  constexpr size_t kRun = 24;
  constexpr int kLoaded = kChannels == 3 ? 4 : kChannels;
  Pixel left = {}, corner = {};
  const auto add = [&](size_t x, Pixel residue, Pixel up) {
    left = (residue + predicted<kFilter>(left, up, corner)) & 255;
    corner = up;
    store<kChannels>(row + x, left);
  };
  size_t x = 0;
  for (; x + kRun < length; x += kRun) {
    // Where a row has come to equal the one above, Paeth's filter goes on repeating that. Most of a
    // page or a screenshot is like this.
    if (kFilter == kPaeth && x > 0 && are_zero(row + x) &&
        std::memcmp(row + x - kChannels, above + x - kChannels, kChannels) == 0) {
      std::memcpy(row + x, above + x, kRun);
      left = corner = load<kLoaded>(above + x + kRun - kChannels);
      continue;
    }
    for (size_t i = x; i < x + kRun; i += kChannels) {
      add(i, load<kLoaded>(row + i), load<kLoaded>(above + i));
    }
  }
  for (; x < length; x += kChannels) add(x, load<kChannels>(row + x), load<kChannels>(above + x));
}

template <int kChannels>
bool unfilter(const PngRows& rows) {
  const size_t length = rows.stride() - 1;
  const std::vector<uint8_t> zeros(length);
  const uint8_t* above = zeros.data();
  for (int y = 0; y < rows.height; ++y) {
    uint8_t* row = rows.data + y * rows.stride() + 1;
    const uint8_t filter = row[-1];
    if (filter > kPaeth) return false;
    if (filter == kSub) unfilter_row<kSub, kChannels>(row, above, length);
    if (filter == kAverage) unfilter_row<kAverage, kChannels>(row, above, length);
    if (filter == kPaeth) unfilter_row<kPaeth, kChannels>(row, above, length);
    if (filter == kUp) {
      for (size_t x = 0; x < length; ++x) row[x] += above[x];
    }
    above = row;
  }
  return true;
}

}  // namespace

bool decode_png(std::string_view stream, const PngRows& rows) {
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater ||
      libdeflate_zlib_decompress(inflater.get(), stream.data(), stream.size(), rows.data,
                                 rows.stride() * rows.height, nullptr) != LIBDEFLATE_SUCCESS) {
    return false;
  }
  return (rows.channels == 1 ? unfilter<1> : rows.channels == 3 ? unfilter<3> : unfilter<4>)(rows);
}

bool is_opaque(const PngRows& rows) {
  for (int y = 0; y < rows.height; ++y) {
    const uint8_t* row = rows.data + y * rows.stride() + 1;
    uint8_t alpha = 255;
    for (size_t x = 0; x < size_t(rows.width); ++x) alpha &= row[4 * x + 3];
    if (alpha != 255) return false;
  }
  return true;
}

}  // namespace pyvlpre::codecs
