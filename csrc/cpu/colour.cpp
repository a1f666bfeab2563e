#include "cpu/colour.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/check.h"
#include "cpu/pool.h"

namespace pyvlpre::cpu {
namespace {

// Pixels go through each step in runs, so that the compiler can vectorise what is no look-up.
constexpr int kRun = 128;
constexpr int64_t kPixelsInATask = 1 << 17;
constexpr int kTenBits = 1023;

using Light = float __attribute__((vector_size(16)));

template <typename T>
PYVLPRE_INLINE T entry(const uint8_t* table, int64_t index) {
  T value;
  std::memcpy(&value, table + index * sizeof value, sizeof value);
  return value;
}

// A negative float is a negative integer too.
PYVLPRE_INLINE uint16_t step_of(int32_t bits) {
  return std::clamp((bits >> 14) - (127 - 24) * 512, 0, kColourSteps - 1);
}

// `level(channel, n)` is that of the run's pixel n.
template <int kLevels, typename Level>
PYVLPRE_INLINE void convert_run(const Level& level, int count, const ColourTables& tables,
                                uint8_t* rgb) {
  const uint8_t *shares = tables.shares.data, *bytes = tables.bytes.data;
  Light light[kRun];
  for (int n = 0; n < count; ++n) {
    light[n] = entry<Light>(shares, level(0, n)) + entry<Light>(shares, kLevels + level(1, n)) +
               entry<Light>(shares, 2 * kLevels + level(2, n));
  }
  const auto* floats = reinterpret_cast<const uint8_t*>(light);
  if (const uint8_t* gains = tables.gains.size ? tables.gains.data : nullptr) {
    for (int n = 0; n < count; ++n) {
      light[n] *= entry<float>(gains, step_of(entry<int32_t>(floats, 4 * n + 3)));
    }
  }
  uint16_t steps[4 * kRun];
  for (int n = 0; n < 4 * count; ++n) steps[n] = step_of(entry<int32_t>(floats, n));
  for (int n = 0; n < count; ++n, rgb += 3) {
    const uint8_t red = bytes[steps[4 * n]], green = bytes[steps[4 * n + 1]];
    const uint8_t blue = bytes[steps[4 * n + 2]];
    rgb[0] = red;
    rgb[1] = green;
    rgb[2] = blue;
  }
}

struct Bytes {
  const Image& image;

  PYVLPRE_INLINE void convert(int x, int y, int count, const ColourTables& tables,
                              uint8_t* rgb) const {
    const Plane* planes = image.planes;
    const uint8_t* const rows[3] = {planes[0].at(x, y), planes[1].at(x, y), planes[2].at(x, y)};
    const int64_t step = planes[0].x_stride;
    const auto level = [&](int channel, int n)
                           __attribute__((always_inline)) { return rows[channel][n * step]; };
    convert_run<256>(level, count, tables, rgb);
  }
};

struct TenBits {
  const TenBitFrame& frame;
  int shift;
  const TenBitMatrix& matrix;

  PYVLPRE_INLINE void convert(int x, int y, int count, const ColourTables& tables,
                              uint8_t* rgb) const {
    uint16_t samples[3][kRun], levels[3][kRun];
    for (int p = 0; p < 3; ++p) {
      const int by = p ? shift : 0;
      const uint8_t* row = frame.planes[p].data + (y >> by) * frame.strides[p] + 2 * (x >> by);
      if (!by) std::memcpy(samples[p], row, 2 * count);
      for (int n = 0; by && n < (count + 1) / 2; ++n) {
        samples[p][2 * n] = samples[p][2 * n + 1] = entry<uint16_t>(row, n);
      }
    }
    for (int c = 0; c < 3; ++c) {
      const auto [of_y, of_u, of_v, constant] = matrix[c];
      for (int n = 0; n < count; ++n) {
        const int sum = of_y * (samples[0][n] & kTenBits) + of_u * (samples[1][n] & kTenBits) +
                        of_v * (samples[2][n] & kTenBits) + constant;
        levels[c][n] = std::clamp(sum >> 14, 0, kTenBits);
      }
    }
    const auto level = [&](int channel, int n)
                           __attribute__((always_inline)) { return levels[channel][n]; };
    convert_run<kTenBits + 1>(level, count, tables, rgb);
  }
};

struct Band {
  int width, top, bottom;
  uint8_t* rgb;  // of the whole picture
};

template <typename Source>
PYVLPRE_INLINE void convert_band(const Source& source, const ColourTables& tables, Band band) {
  for (int y = band.top; y < band.bottom; ++y) {
    for (int x = 0; x < band.width; x += kRun) {
      uint8_t* rgb = band.rgb + 3 * (int64_t{y} * band.width + x);
      source.convert(x, y, std::min(kRun, band.width - x), tables, rgb);
    }
  }
}

template <typename Source>
#ifdef __x86_64__
__attribute__((target("avx2")))
#endif
void convert_band_in_vectors(const Source& source, const ColourTables& tables, Band band) {
  convert_band(source, tables, band);
}

template <typename Source>
void convert(const Source& source, int width, int height, int levels, const ColourTables& tables,
             Span rgb, const Kernels& kernels, int threads) {
  require(rgb.size == int64_t{3} * width * height, "the target must hold three bytes a pixel");
  require(tables.shares.size == 3 * levels * int64_t{sizeof(Light)} &&
              (tables.gains.size == 0 || tables.gains.size == 4 * kColourSteps) &&
              tables.bytes.size == kColourSteps,
          "a colour table has the wrong size");
  const int rows = std::max<int64_t>(1, kPixelsInATask / width);
  parallel_for((height + rows - 1) / rows, threads, [&](size_t task) {
    const int top = task * rows;
    const Band band{width, top, std::min(top + rows, height), rgb.data};
    if (&kernels == &kScalarKernels) return convert_band(source, tables, band);
    convert_band_in_vectors(source, tables, band);
  });
}

}  // namespace

void convert_colours(const Image& image, const ColourTables& tables, Span rgb,
                     const Kernels& kernels, int threads) {
  const Plane* planes = image.planes;
  require(!image.is_yuv && planes[0].x_stride == planes[1].x_stride &&
              planes[0].x_stride == planes[2].x_stride,
          "the image must be RGB, with channels that lie alike");
  convert(Bytes{image}, image.width, image.height, 256, tables, rgb, kernels, threads);
}

void convert_colours(const TenBitFrame& frame, bool is_halved, const TenBitMatrix& matrix,
                     const ColourTables& tables, Span rgb, const Kernels& kernels, int threads) {
  check_planes(frame, is_halved);
  for (const auto& row : matrix) {
    for (int n = 0; n < 4; ++n) {
      require(std::abs(int64_t{row[n]}) < (n < 3 ? 1 << 18 : 1 << 29), "a weight is too large");
    }
  }
  convert(TenBits{frame, is_halved, matrix}, frame.width, frame.height, kTenBits + 1, tables, rgb,
          kernels, threads);
}

}  // namespace pyvlpre::cpu
