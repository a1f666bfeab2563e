#include "cpu/band.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace pyvlpre::cpu {
namespace {

using RgbRow = const uint8_t* [3];

// Calls write(x, at) for each cell of row y, where `at` is its first channel. See Note [Layouts].
template <typename Write>
void for_each_cell(const BoundStep& bound, const Output& output, int y, Write write) {
  const Layout& layout = output.layout;
  const int element_size = size_of(bound.item->program->element());
  const int64_t row = output.offset + layout.y.offset(y);
  for (int x = 0; x < bound.step->canvas.width; x += layout.x.cell) {
    for (int copy = 0; copy < layout.copies; ++copy) {
      const int64_t offset = row + layout.x.offset(x) + copy * layout.copy_stride;
      write(x, bound.item->starts[output.tensor] + offset * element_size);
    }
  }
}

void write_row(const BoundStep& bound, size_t number, const RgbRow& rgb, int y,
               const Kernels& kernels) {
  const Output& output = bound.step->outputs[number];
  const Element element = bound.item->program->element();
  const int cell = output.layout.x.cell;
  const int64_t channel_bytes = output.layout.channel_stride * size_of(element);
  for_each_cell(bound, output, y, [&](int x, uint8_t* at) {
    const RgbRow in = {rgb[0] + x, rgb[1] + x, rgb[2] + x};
    if (output.layout.x.step == 3) return kernels.interleave(in, cell, at);
    for (int c = 0; c < 3; ++c) {
      if (element == Element::kUint8) {
        std::memcpy(at + c * channel_bytes, in[c], cell);
      } else {
        kernels.map(in[c], cell, bound.compiled->mappings[number][c], true, at + c * channel_bytes);
      }
    }
  });
}

// Small patches, whose rows follow each other in the tensor. Written a row at a time they would
// cost a call for every few values, so their bytes are collected and each patch is mapped in one
// run.
class PatchWriter {
 public:
  static constexpr int kWidest = 16;

  static bool suits(const Layout& layout, Element element) {
    return element != Element::kUint8 && layout.x.cell <= kWidest && layout.y.cell <= kWidest &&
           layout.y.step == layout.x.cell;
  }

  PatchWriter(const BoundStep& bound, size_t number, Scratch& scratch)
      : bound_(bound),
        number_(number),
        layout_(bound.step->outputs[number].layout),
        bytes_(scratch.take(3 * kSlot * (bound.step->canvas.width / layout_.x.cell))) {}

  void add_row(const RgbRow& rgb, int y, bool is_last, const Kernels& kernels) {
    const int cell = layout_.x.cell, width = bound_.step->canvas.width;
    for (int c = 0; c < 3; ++c) {
      uint8_t* to = bytes_ + c * kSlot + rows_ * cell;
      int x = 0;
      for (; x + kWidest <= width; x += cell, to += 3 * kSlot) std::memcpy(to, rgb[c] + x, kWidest);
      for (; x < width; x += cell, to += 3 * kSlot) std::memcpy(to, rgb[c] + x, cell);
    }
    ++rows_;
    if (is_last || (y + 1) % layout_.y.cell == 0) flush(y + 1 - rows_, kernels);
  }

 private:
  static constexpr size_t kSlot = kWidest * kWidest + 64;  // one channel of one patch

  void flush(int top, const Kernels& kernels) {
    const int count = std::exchange(rows_, 0) * layout_.x.cell;
    const int64_t channel_bytes = layout_.channel_stride * size_of(bound_.item->program->element());
    for_each_cell(bound_, bound_.step->outputs[number_], top, [&](int x, uint8_t* at) {
      const uint8_t* patch = bytes_ + x / layout_.x.cell * 3 * kSlot;
      for (int c = 0; c < 3; ++c) {
        kernels.map(patch + c * kSlot, count, bound_.compiled->mappings[number_][c], true,
                    at + c * channel_bytes);
      }
    });
  }

  const BoundStep& bound_;
  const size_t number_;
  const Layout& layout_;
  uint8_t* const bytes_;
  int rows_ = 0;
};

template <typename Bits>
void store_rounded(const float* values, int count, Element element, int64_t step, uint8_t* out) {
  for (int i = 0; i < count; ++i) {
    const auto bits = static_cast<Bits>(to_bits(values[i], element));
    std::memcpy(out + i * step * sizeof bits, &bits, sizeof bits);
  }
}

void run_shrink_band(const BoundStep& bound, int first, int end, const Kernels& kernels) {
  const Element element = bound.item->program->element();
  const int size = size_of(element);
  const auto store = size == 4   ? store_rounded<uint32_t>
                     : size == 2 ? store_rounded<uint16_t>
                                 : store_rounded<uint8_t>;
  std::vector<float> row(bound.step->width);
  for (const Output& output : bound.step->outputs) {
    const Layout& layout = output.layout;
    for (int c = 0; c < 3; ++c) {
      for (int y = first; y < end; ++y) {
        kernels.shrink_row(*bound.step->shrink, bound.input.planes[c],
                           output.table.values[c].data(), y, row.data());
        for_each_cell(bound, output, y, [&](int x, uint8_t* at) {
          store(&row[x], layout.x.cell, element, layout.x.step,
                at + c * layout.channel_stride * size);
        });
      }
    }
  }
}

}  // namespace

void run_band(const BoundStep& bound, int first, int end, const Kernels& kernels) {
  const Step& step = *bound.step;
  if (step.shrink) return run_shrink_band(bound, first, end, kernels);
  const Canvas& canvas = step.canvas;
  Scratch scratch;
  const int picture_end = std::clamp(end - canvas.top, 1, step.height);
  const auto& [horizontal, vertical, mappings] = *bound.compiled;
  const Resampling resampling{horizontal ? &*horizontal : nullptr, vertical ? &*vertical : nullptr,
                              step.vertical_first};
  const auto picture = resampled_rows(bound.input, resampling, picture_end, kernels, scratch);
  uint8_t* const padded = scratch.take(size_t{3} * canvas.width);
  std::vector<std::optional<PatchWriter>> patches(step.outputs.size());
  for (size_t o = 0; o < patches.size(); ++o) {
    if (PatchWriter::suits(step.outputs[o].layout, bound.item->program->element())) {
      patches[o].emplace(bound, o, scratch);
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
    for (size_t o = 0; o < patches.size(); ++o) {
      if (patches[o]) {
        patches[o]->add_row(rgb, y, y + 1 == end, kernels);
      } else {
        write_row(bound, o, rgb, y, kernels);
      }
    }
  }
  kernels.fence();
}

}  // namespace pyvlpre::cpu
