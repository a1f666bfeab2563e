#include "cpu/colour.h"

#include <algorithm>
#include <cstring>

#include "core/check.h"
#include "cpu/pool.h"

namespace pyvlpre::cpu {
namespace {

// Pixels go through each step in runs, so that the look-ups of many are under way at once.
constexpr int kRun = 128;
constexpr int64_t kPixelsInATask = 1 << 17;

using Light = float __attribute__((vector_size(16)));

template <typename T>
PYVLPRE_INLINE T entry(const uint8_t* table, int64_t index) {
  T value;
  std::memcpy(&value, table + index * sizeof value, sizeof value);
  return value;
}

// The steps of all four floats. The first is in the lowest bits, on a little-endian processor.
PYVLPRE_INLINE uint64_t steps_of(Light light) {
  using Bits = uint32_t __attribute__((vector_size(16)));
  using Steps = uint16_t __attribute__((vector_size(8)));
  return (uint64_t)__builtin_convertvector((Bits)light >> 16, Steps);
}

template <int kLevels>
PYVLPRE_INLINE Light light_of(const uint8_t* shares, size_t red, size_t green, size_t blue) {
  return entry<Light>(shares, red) + entry<Light>(shares, kLevels + green) +
         entry<Light>(shares, 2 * kLevels + blue);
}

// `light(n)` is that of the run's pixel n.
template <typename Function>
PYVLPRE_INLINE void convert_run(const Function& light, int count, const ColourTables& tables,
                                uint8_t* rgb) {
  const uint8_t *gains = tables.gains.data, *bytes = tables.bytes.data;
  uint64_t steps[kRun];
  if (tables.gains.size) {
    Light plain[kRun];
#pragma GCC unroll 4
    for (int n = 0; n < count; ++n) plain[n] = light(n);
#pragma GCC unroll 4
    for (int n = 0; n < count; ++n) {
      const auto luminance = entry<uint16_t>(reinterpret_cast<const uint8_t*>(plain + n), 7);
      steps[n] = steps_of(plain[n] * entry<float>(gains, luminance));
    }
  } else {
#pragma GCC unroll 4
    for (int n = 0; n < count; ++n) steps[n] = steps_of(light(n));
  }
#pragma GCC unroll 4
  for (int n = 0; n < count; ++n) {
    const uint64_t own = steps[n];
    for (int c = 0; c < 3; ++c) rgb[3 * n + c] = bytes[static_cast<uint16_t>(own >> 16 * c)];
  }
}

struct Bytes {
  const Image& image;

  PYVLPRE_INLINE void convert(int x, int y, int count, const ColourTables& tables,
                              uint8_t* rgb) const {
    const Plane* planes = image.planes;
    const uint8_t *red = planes[0].at(x, y), *green = planes[1].at(x, y);
    const uint8_t *blue = planes[2].at(x, y), *shares = tables.shares.data;
    const int64_t step = planes[0].x_stride;
    const auto light = [=](int n) __attribute__((always_inline)) {
      return light_of<256>(shares, red[n * step], green[n * step], blue[n * step]);
    };
    convert_run(light, count, tables, rgb);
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
    const uint8_t* shares = tables.shares.data;
    const auto light = [&](int n) __attribute__((always_inline)) {
      return light_of<kTenBits + 1>(shares, levels[0][n], levels[1][n], levels[2][n]);
    };
    convert_run(light, count, tables, rgb);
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
  check_tables(tables, levels);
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
  check_matrix(matrix);
  convert(TenBits{frame, is_halved, matrix}, frame.width, frame.height, kTenBits + 1, tables, rgb,
          kernels, threads);
}

}  // namespace pyvlpre::cpu
