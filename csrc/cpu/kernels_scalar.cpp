// The specification: each operation in its plainest form.
#include <cstring>

#include "cpu/kernels.h"

namespace pyvlpre::cpu {
namespace {

constexpr int kStripRows = 16;

// See Note [Resampling].
template <typename Input>
uint8_t resample(const Taps& taps, int i, Input input) {
  int32_t sum = 1 << (taps.shift - 1);
  for (int t = 0; t < taps.count[i]; ++t) sum += taps.weight(i)[t] * input(t);
  return clamp_byte(sum >> taps.shift);
}

void vertical(const uint8_t* const* rows, const Weights& weights, int y, int bytes, Upcoming,
              uint8_t* out) {
  for (int x = 0; x < bytes; ++x) {
    out[x] = resample(weights.taps(), y, [&](int t) { return rows[t][x]; });
  }
}

void horizontal(const StripIn& in, const Packing& packing, const Weights& weights,
                const Upcoming (&)[3], uint8_t*, const StripOut& out) {
  const Taps& taps = weights.taps();
  for (int c = 0; c < 3; ++c) {
    for (int r = 0; r < kStripRows; ++r) {
      const uint8_t* row = in[c % packing.num_planes()][r] + packing.offsets[c];
      for (int x = 0; x < taps.out_size; ++x) {
        const uint8_t* window = row + taps.first[x] * packing.step;
        out[c][r][x] = resample(taps, x, [&](int t) { return window[t * packing.step]; });
      }
    }
  }
}

void gather(const Plane& plane, int width, int rows, uint8_t* const* out) {
  for (int y = 0; y < rows; ++y) {
    for (int x = 0; x < width; ++x) out[y][x] = *plane.at(x, y);
  }
}

void convert_yuv(const uint8_t* const yuv[3], int width, const YuvMatrix& matrix,
                 uint8_t* const rgb[3]) {
  for (int x = 0; x < width; ++x) {
    const Rgb pixel = yuv_to_rgb(yuv[0][x], yuv[1][x / 2], yuv[2][x / 2], matrix);
    rgb[0][x] = pixel.r;
    rgb[1][x] = pixel.g;
    rgb[2][x] = pixel.b;
  }
}

template <typename Element>
void look_up(const uint8_t* in, int count, const uint32_t* table, uint8_t* out) {
  for (int i = 0; i < count; ++i) {
    const auto element = static_cast<Element>(table[in[i]]);
    std::memcpy(out + i * sizeof element, &element, sizeof element);
  }
}

void map(const uint8_t* in, int count, const Mapping& mapping, Stores, uint8_t* out) {
  (size_of(mapping.element) == 4 ? look_up<uint32_t> : look_up<uint16_t>)(in, count, mapping.table,
                                                                          out);
}

void fence() {}

void interleave(const uint8_t* const rgb[3], int count, uint8_t* out) {
  for (int i = 0; i < count; ++i) {
    for (int c = 0; c < 3; ++c) out[3 * i + c] = rgb[c][i];
  }
}

}  // namespace

const Kernels kScalarKernels = {"scalar",    kStripRows, vertical, horizontal, gather,
                                convert_yuv, map,        fence,    interleave};

}  // namespace pyvlpre::cpu
