// Where pixels come from and where values go. Plain data, usable in host and device code.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define PYVLPRE_HOST_DEVICE __host__ __device__
#else
#define PYVLPRE_HOST_DEVICE
#endif
// Inlined code is compiled for its caller's instruction set.
#define PYVLPRE_INLINE PYVLPRE_HOST_DEVICE inline __attribute__((always_inline))

namespace pyvlpre {

// One channel. Strides are in bytes and may be zero or negative, so that interleaved, planar, grey,
// NV12, mirrored and rotated pictures are all three planes over the caller's memory.
struct Plane {
  const uint8_t* origin;
  int64_t x_stride;
  int64_t y_stride;

  PYVLPRE_HOST_DEVICE const uint8_t* at(int x, int y) const {
    return origin + x * x_stride + y * y_stride;
  }
};

// The fixed-point constants of FFmpeg's 4:2:0 to RGB conversion; see yuv_to_rgb.
struct YuvMatrix {
  int16_t black, luma, red_v, green_u, green_v, blue_u;
};

struct Image {
  int width;
  int height;
  Plane planes[3];  // R, G, B; or Y and, at half the width and height, U and V
  bool is_yuv;
  YuvMatrix matrix;
  // Where each row begins, if they do not lie evenly. Then all planes' rows move alike, and are not
  // YUV. Only the CPU's resampling reads such a picture.
  const uint8_t* const* rows = nullptr;
};

PYVLPRE_HOST_DEVICE inline uint8_t clamp_byte(int value) {
  return static_cast<uint8_t>(value < 0 ? 0 : value > 255 ? 255 : value);
}

struct Rgb {
  uint8_t r, g, b;
};

struct Chroma {
  int red, green, blue;
};

PYVLPRE_INLINE int luma_term(int y, const YuvMatrix& m) {
  return ((8 * y - m.black) * m.luma) >> 16;
}

PYVLPRE_INLINE Chroma chroma_terms(int u, int v, const YuvMatrix& m) {
  u = 8 * u - 1024;
  v = 8 * v - 1024;
  return {(v * m.red_v) >> 16, ((u * m.green_u) >> 16) + ((v * m.green_v) >> 16),
          (u * m.blue_u) >> 16};
}

// What FFmpeg computes on x86-64. Each product is truncated on its own.
PYVLPRE_INLINE Rgb yuv_to_rgb(int y, int u, int v, const YuvMatrix& m) {
  const int luma = luma_term(y, m);
  const Chroma chroma = chroma_terms(u, v, m);
  return {clamp_byte(luma + chroma.red), clamp_byte(luma + chroma.green),
          clamp_byte(luma + chroma.blue)};
}

// A resampled picture sits at (left, top) on a canvas that is `fill` elsewhere. Whatever of the
// picture lies outside the canvas is cropped.
struct Canvas {
  int width;
  int height;
  int left;
  int top;
  uint8_t fill[3];
};

}  // namespace pyvlpre
