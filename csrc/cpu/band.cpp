#include "cpu/band.h"

#include <algorithm>
#include <cstring>

namespace pyvlpre::cpu {
namespace {

using RgbRow = const uint8_t* [3];

// See Note [Layouts].
void write_row(const RgbRow& rgb, int width, int y, const Output& output, const Mapping* mappings,
               const Item& item, const Kernels& kernels) {
  const Layout& layout = output.layout;
  const int element = item.program->element_size();
  const int cell = layout.x.cell;
  for (int copy = 0; copy < layout.copies; ++copy) {
    const int64_t row = output.offset + layout.y.offset(y) + copy * layout.copy_stride;
    for (int x = 0; x < width; x += cell) {
      uint8_t* out = item.starts[output.tensor] + (row + layout.x.offset(x)) * element;
      const RgbRow in = {rgb[0] + x, rgb[1] + x, rgb[2] + x};
      if (layout.x.step == 3) {
        kernels.interleave(in, cell, out);
        continue;
      }
      for (int c = 0; c < 3; ++c) {
        uint8_t* run = out + c * layout.channel_stride * element;
        if (output.table) {
          kernels.map(in[c], cell, mappings[c], true, run);
        } else {
          std::memcpy(run, in[c], cell);
        }
      }
    }
  }
}

}  // namespace

void run_band(const BoundStep& bound, int first, int end, const Kernels& kernels) {
  const Step& step = *bound.step;
  const Canvas& canvas = step.canvas;
  Scratch scratch;
  const int picture_end = std::clamp(end - canvas.top, 1, step.height);
  const auto& [horizontal, vertical, mappings] = *bound.compiled;
  const Resampling resampling{horizontal ? &*horizontal : nullptr, vertical ? &*vertical : nullptr,
                              step.vertical_first};
  const auto picture = resampled_rows(bound.input, resampling, picture_end, kernels, scratch);
  uint8_t* const padded = scratch.take(size_t{3} * canvas.width);

  for (int y = first; y < end; ++y) {
    const int picture_y = y - canvas.top;
    const bool in_picture = picture_y >= 0 && picture_y < step.height;
    if (in_picture) picture->request(picture_y, picture_y + 1);
    RgbRow rgb;
    for (int c = 0; c < 3; ++c) {
      if (in_picture && step.width == canvas.width) {
        rgb[c] = picture->row(c, picture_y);
      } else {
        uint8_t* row = padded + c * canvas.width;
        std::memset(row, canvas.fill[c], canvas.width);
        if (in_picture) std::memcpy(row + canvas.left, picture->row(c, picture_y), step.width);
        rgb[c] = row;
      }
      if (bound.kept) {
        std::memcpy(bound.kept + (int64_t{c} * canvas.height + y) * canvas.width, rgb[c],
                    canvas.width);
      }
    }
    for (size_t o = 0; o < step.outputs.size(); ++o) {
      write_row(rgb, canvas.width, y, step.outputs[o], mappings[o].data(), *bound.item, kernels);
    }
  }
  kernels.fence();
}

}  // namespace pyvlpre::cpu
