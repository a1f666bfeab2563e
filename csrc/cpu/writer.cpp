#include "cpu/writer.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace pyvlpre::cpu {
namespace {

// Note [Small patches]
// The rows of a small patch follow each other in the tensor. Written a row at a time they would
// cost a call for every few values, so their bytes are collected and each patch is mapped at once.
constexpr int kWidestPatch = 16;
constexpr size_t kPatchSlot = kWidestPatch * kWidestPatch + 64;  // one channel of one patch

bool is_float(Element element) { return element != Element::kUint8 && element != Element::kRgbx; }

bool has_small_patches(const Layout& layout, Element element) {
  const Digit &x = layout.x.front(), &y = layout.y.front();
  return is_float(element) && x.count <= kWidestPatch && y.count <= kWidestPatch && x.stride == 1 &&
         y.stride == x.count;
}

template <typename Bits>
Bits load(const uint8_t* values, int i) {
  Bits bits;
  std::memcpy(&bits, values + i * sizeof bits, sizeof bits);
  return bits;
}

template <typename Bits>
void store(uint8_t* values, int64_t i, Bits bits) {
  std::memcpy(values + i * int64_t{sizeof bits}, &bits, sizeof bits);
}

template <typename Bits>
void store_rounded(const float* values, Digit run, Element element, uint8_t* out) {
  if (element == Element::kFloat32 && run.stride == 1) {
    std::memcpy(out, values, run.count * sizeof(float));
    return;
  }
  for (int i = 0; i < run.count; ++i) {
    store(out, i * run.stride, static_cast<Bits>(to_bits(values[i], element)));
  }
}

}  // namespace

CompiledOutput::CompiledOutput(const PlacedOutput& placed, Element element)
    : output(&placed), element(element), mappings() {
  for (int c = 0; c < 3 && is_float(element); ++c) {
    mappings[c] = make_mapping(placed.table, placed.bits, c, element);
  }
  const Layout& layout = placed.layout;
  for (int x = 0; x < placed.width; x += layout.x.front().count) {
    run_offsets.push_back(offset_of(layout.x, x));
  }
  const auto& places = layout.channels;
  std::array<int, 3> order = {0, 1, 2};
  std::sort(order.begin(), order.end(), [&](int a, int b) { return places[a] < places[b]; });
  if (layout.x.front().stride == 3 && places[order[1]] == places[order[0]] + 1 &&
      places[order[2]] == places[order[1]] + 1) {
    interleaved = order;
  }
  if (!has_small_patches(layout, element)) return;
  for (int copy = 0; copy < layout.copies.count; ++copy) {
    for (int c = 0; c < 3; ++c) planes.emplace_back(places[c] + copy * layout.copies.stride, c);
  }
  std::sort(planes.begin(), planes.end());
  const int64_t area = layout.x.front().count * layout.y.front().count;
  planes_adjoin = planes.back().first - planes.front().first == area * int64_t(planes.size() - 1);
}

Writer::Writer(const CompiledOutput& compiled, const Item& item, int end, const Kernels& kernels,
               Scratch& scratch)
    : compiled_(compiled),
      output_(*compiled.output),
      layout_(output_.layout),
      kernels_(kernels),
      size_(size_of(compiled.element)),
      run_(layout_.x.front().count),
      end_(std::min(end - output_.top, output_.height)),
      start_(item.starts[output_.tensor]),
      has_patches_(has_small_patches(layout_, compiled.element)),
      buffer_(has_patches_ ? scratch.take(3 * kPatchSlot * compiled.run_offsets.size())
              : size_ > 1 && layout_.x.front().stride != 1
                  ? scratch.take(size_t{3} * size_ * output_.width)
                  : nullptr) {}

// Calls write(x, at) for each run of a row of the window and each copy. at(c) is a channel's place.
template <typename Write>
void Writer::for_each_run(int row, Write write) const {
  const int64_t row_offset = offset_of(layout_.y, row);
  int x = 0;
  for (const int64_t run_offset : compiled_.run_offsets) {
    for (int copy = 0; copy < layout_.copies.count; ++copy) {
      const int64_t offset = row_offset + run_offset + copy * layout_.copies.stride;
      write(x, [&](int c) { return start_ + (offset + layout_.channels[c]) * size_; });
    }
    x += run_;
  }
}

void Writer::add_row(const RgbRow& canvas, int y) {
  const int row = y - output_.top, left = output_.left;
  if (row < 0 || row >= end_) return;
  const RgbRow rgb = {canvas[0] + left, canvas[1] + left, canvas[2] + left};
  if (has_patches_) return collect_patches(rgb, row);
  if (compiled_.element == Element::kRgbx) return write_pixels(rgb, row);
  if (layout_.x.front().stride == 1) return write_planar(rgb, row);
  if (size_ == 1) return write_strided<uint8_t>(rgb, row);
  RgbRow mapped;
  for (int c = 0; c < 3; ++c) {
    uint8_t* values = buffer_ + size_t(c) * size_ * output_.width;
    kernels_.map(rgb[c], output_.width, compiled_.mappings[c], Stores::kCached, values);
    mapped[c] = values;
  }
  size_ == 4 ? write_strided<uint32_t>(mapped, row) : write_strided<uint16_t>(mapped, row);
}

void Writer::write_planar(const RgbRow& rgb, int row) const {
  for_each_run(row, [&](int x, auto at) {
    for (int c = 0; c < 3; ++c) {
      if (size_ == 1) {
        std::memcpy(at(c), rgb[c] + x, run_);
      } else {
        kernels_.map(rgb[c] + x, run_, compiled_.mappings[c], Stores::kApart, at(c));
      }
    }
  });
}

void Writer::write_pixels(const RgbRow& rgb, int row) const {
  for_each_run(row, [&](int x, auto at) {
    const uint8_t *r = rgb[0] + x, *g = rgb[1] + x, *b = rgb[2] + x;
    uint8_t* __restrict out = at(0);
    for (ptrdiff_t i = 0, count = run_; i < count; ++i) {
      const uint32_t pixel = r[i] | g[i] << 8 | b[i] << 16;  // on a little-endian processor
      std::memcpy(out + 4 * i, &pixel, sizeof pixel);
    }
  });
}

// The rows hold elements.
template <typename Bits>
void Writer::write_strided(const RgbRow& rows, int row) const {
  const int run = run_;
  const int64_t step = layout_.x.front().stride;
  for_each_run(row, [&](int x, auto at) {
    const auto from = [&](int c) { return rows[c] + x * sizeof(Bits); };
    if (const auto& order = compiled_.interleaved) {
      const RgbRow in = {from((*order)[0]), from((*order)[1]), from((*order)[2])};
      uint8_t* __restrict out = at((*order)[0]);
      if constexpr (sizeof(Bits) == 1) return kernels_.interleave(in, run, out);
      for (int i = 0; i < run; ++i) {
        for (int c = 0; c < 3; ++c) store(out, 3 * int64_t{i} + c, load<Bits>(in[c], i));
      }
      return;
    }
    for (int c = 0; c < 3; ++c) {
      const uint8_t* in = from(c);
      uint8_t* out = at(c);
      for (int i = 0; i < run; ++i) store(out, i * step, load<Bits>(in, i));
    }
  });
}

// See Note [Small patches].
void Writer::collect_patches(const RgbRow& rgb, int row) {
  const int run = run_, width = output_.width;
  for (int c = 0; c < 3; ++c) {
    const uint8_t* from = rgb[c];
    uint8_t* to = buffer_ + c * kPatchSlot + collected_ * run;
    int x = 0;
    for (; x + kWidestPatch <= width; x += run, to += 3 * kPatchSlot) {
      std::memcpy(to, from + x, kWidestPatch);
    }
    for (; x < width; x += run, to += 3 * kPatchSlot) std::memcpy(to, from + x, run);
  }
  ++collected_;
  if (row + 1 < end_ && (row + 1) % layout_.y.front().count != 0) return;

  const int rows = std::exchange(collected_, 0);
  const int64_t row_offset = offset_of(layout_.y, row + 1 - rows);
  const bool in_order = compiled_.planes_adjoin && rows == layout_.y.front().count;
  const uint8_t* patch = buffer_;
  for (const int64_t run_offset : compiled_.run_offsets) {
    for (const auto& [offset, c] : compiled_.planes) {
      kernels_.map(patch + c * kPatchSlot, rows * run, compiled_.mappings[c],
                   in_order ? Stores::kInOrder : Stores::kApart,
                   start_ + (row_offset + run_offset + offset) * size_);
    }
    patch += 3 * kPatchSlot;
  }
}

void Writer::add_values(const float* values, int channel, int y) {
  const auto store_run = size_ == 4   ? store_rounded<uint32_t>
                         : size_ == 2 ? store_rounded<uint16_t>
                                      : store_rounded<uint8_t>;
  for_each_run(y, [&](int x, auto at) {
    store_run(values + x, layout_.x.front(), compiled_.element, at(channel));
  });
}

}  // namespace pyvlpre::cpu
