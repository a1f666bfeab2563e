// From a source in any layout to planar RGB in shared memory.
#pragma once

#include "cuda/block.cuh"

namespace pyvlpre::cuda {

DEVICE Rgb read_pixel(const Image& image, int x, int y) {
  const int sub = image.is_yuv;
  const uint8_t first = __ldg(image.planes[0].at(x, y));
  const uint8_t second = __ldg(image.planes[1].at(x >> sub, y >> sub));
  const uint8_t third = __ldg(image.planes[2].at(x >> sub, y >> sub));
  return image.is_yuv ? yuv_to_rgb(first, second, third, image.matrix) : Rgb{first, second, third};
}

// Four pixels from x, a multiple of 4. Those past the row's end are unspecified.
DEVICE uint32_t read_four(const Plane& plane, int x, int y, int width) {
  uint32_t word = 0;
  if (x > 0 && x + 7 <= width && (plane.x_stride == 1 || plane.x_stride == -1)) {
    load_words<1>(plane.at(plane.x_stride < 0 ? x + 3 : x, y), &word);
    return plane.x_stride < 0 ? reversed(word) : word;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) word |= uint32_t{__ldg(plane.at(min(x + i, width - 1), y))} << 8 * i;
  return word;
}

// R, G and B are consecutive bytes, and pixels kStep bytes apart.
template <int kStep>
DEVICE void read_packed(const Image& image, int x, int y, Square& square) {
  const bool backwards = image.planes[0].x_stride < 0;
#pragma unroll
  for (int row = 0; row < 4; ++row) {
    uint32_t w[4];
    const uint8_t* line = image.planes[0].at(0, min(y + row, image.height - 1));
    const int step = backwards ? -kStep : kStep;
    if (x > 0 && x + 6 <= image.width) {  // whole words reach into the neighbouring pixels
      load_words<kStep>(line + (backwards ? x + 3 : x) * step, w);
      if constexpr (kStep == 3) {  // one pixel to a word
        w[3] = w[2] >> 8;
        w[2] = __funnelshift_r(w[1], w[2], 16);
        w[1] = __funnelshift_r(w[0], w[1], 24);
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint8_t* pixel = line + min(x + (backwards ? 3 - i : i), image.width - 1) * step;
        w[i] = __ldg(pixel) | __ldg(pixel + 1) << 8 | __ldg(pixel + 2) << 16;
      }
    }
    transpose(w);
#pragma unroll
    for (int c = 0; c < 3; ++c) square.rows[c][row] = backwards ? reversed(w[c]) : w[c];
  }
}

DEVICE void read_yuv(const Image& image, int x, int y, Square& square) {
  const int chroma_x[2] = {x / 2, min(x + 2, image.width - 2) / 2};
#pragma unroll
  for (int pair = 0; pair < 2; ++pair) {
    const int top = min(y + 2 * pair, image.height - 2);
    Chroma chroma[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      chroma[i] = chroma_terms(__ldg(image.planes[1].at(chroma_x[i], top / 2)),
                               __ldg(image.planes[2].at(chroma_x[i], top / 2)), image.matrix);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const uint32_t lumas = read_four(image.planes[0], x, top + row, image.width);
      int rgb[3][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int luma = luma_term((lumas >> 8 * i) & 255, image.matrix);
        rgb[0][i] = luma + chroma[i / 2].red;
        rgb[1][i] = luma + chroma[i / 2].green;
        rgb[2][i] = luma + chroma[i / 2].blue;
      }
#pragma unroll
      for (int c = 0; c < 3; ++c) square.rows[c][2 * pair + row] = pack_clamped(rgb[c]);
    }
  }
}

DEVICE void read_planes(const Image& image, int x, int y, Square& square) {
#pragma unroll
  for (int row = 0; row < 4; ++row) {
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      square.rows[c][row] =
          read_four(image.planes[c], x, min(y + row, image.height - 1), image.width);
    }
  }
}

// Fills the panel with the windows `x` and `y` of the source as it lies in memory, its rows along
// x, or if `transposed` along y. What lies outside the source stays unwritten; its weights are
// zero.
DEVICE void load_panel(const Source& source, Window x, Window y, bool transposed, Panel panel) {
  const Image image = source.image;
  const int across = min(x.quads, (image.width - x.start + 3) / 4);
  const int down = min(y.quads, (image.height - y.start + 3) / 4);
  const auto load = [&](auto read) {
    for_each_in_block(across, down, [&](int column, int row) {
      Square square;
      read(x.start + 4 * column, y.start + 4 * row, square);
      Square& slot = transposed ? panel.at(row, column) : panel.at(column, row);
#pragma unroll
      for (int c = 0; c < 3; ++c) {
        uint32_t (&w)[4] = square.rows[c];
        if (transposed) transpose(w);
        all_rows(slot, c) = make_uint4(w[0], w[1], w[2], w[3]);
      }
    });
  };
  if (source.packed_step == 3) {
    load([&](int left, int top, Square& square) { read_packed<3>(image, left, top, square); });
  } else if (source.packed_step == 4) {
    load([&](int left, int top, Square& square) { read_packed<4>(image, left, top, square); });
  } else if (image.is_yuv) {
    load([&](int left, int top, Square& square) { read_yuv(image, left, top, square); });
  } else {
    load([&](int left, int top, Square& square) { read_planes(image, left, top, square); });
  }
}

}  // namespace pyvlpre::cuda
