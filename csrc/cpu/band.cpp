#include "cpu/band.h"

#include <algorithm>
#include <cstring>

namespace pyvlpre::cpu {

void run_band(const BoundStep& bound, int first, int end, const Kernels& kernels) {
  const Step& step = *bound.step;
  const Canvas& canvas = step.canvas;
  Scratch scratch;
  const auto& [horizontal, vertical, outputs] = *bound.compiled;
  const Resampling resampling{horizontal ? &*horizontal : nullptr, vertical ? &*vertical : nullptr,
                              step.vertical_first};
  const int picture_end = std::min(end - canvas.top, step.height);
  const auto picture = picture_end > 0
                           ? resampled_rows(bound.input, resampling, picture_end, kernels, scratch)
                           : nullptr;
  uint8_t* const padded = scratch.take(size_t{3} * canvas.width);
  std::vector<Writer> writers;
  for (const CompiledOutput& it : outputs) {
    if (it.output->top < end && it.output->top + it.output->height > first) {
      writers.emplace_back(it, *bound.item, end, kernels, scratch);
    }
  }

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
    for (Writer& writer : writers) writer.add_row(rgb, y);
  }
  kernels.fence();
}

}  // namespace pyvlpre::cpu
