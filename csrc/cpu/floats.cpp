#include "cpu/floats.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/check.h"
#include "cpu/float_kernels.h"
#include "cpu/pool.h"
#include "cpu/rows.h"

namespace pyvlpre::cpu {
namespace {

constexpr int64_t kLevelsInTask = 1 << 18;

// The last rows of the picture between the passes, in a ring of whole strips. A row goes by its
// position among the inputs of the vertical pass.
class NarrowedRows {
 public:
  NarrowedRows(const Image& image, const FloatResize& resize, const Table& table, int first,
               int end, const Kernels& kernels, Scratch& scratch)
      : source_(resampled_rows(image, {}, resize.y.inputs[end - 1] + 1, kernels, scratch)),
        resize_(resize),
        table_(table),
        kernels_(float_kernels_for(kernels)),
        first_(first),
        end_(end),
        next_(first),
        capacity_(round_up(resize.y.max_count + kFloatStripRows - 1, kFloatStripRows)),
        in_stride_(round_up(image.width, kFloatBlock)),
        // An odd number of cache lines, so that a window's rows spread over all cache sets.
        stride_(round_up(resize.x.out_size, kFloatBlock) + 16),
        strip_(scratch.take(3 * kFloatStripRows * in_stride_)),
        columns_(take_floats(scratch, kFloatStripRows * in_stride_)),
        ring_(take_floats(scratch, 3 * capacity_ * stride_)) {
    std::memset(strip_, 0, 3 * kFloatStripRows * in_stride_);
  }

  void request(int end) {
    for (; next_ < end; next_ += kFloatStripRows) {
      for (int n = next_; n < std::min(next_ + kFloatStripRows, end_); ++n) {
        const int y = resize_.y.inputs[n];
        source_->request(y, y + 1);
        for (int c = 0; c < 3; ++c) {
          std::memcpy(strip_row(c, n - next_), source_->row(c, y), resize_.x.in_size);
        }
      }
      for (int c = 0; c < 3; ++c) {
        kernels_.horizontal(strip_row(c, 0), in_stride_, table_.values[c].data(), resize_.x,
                            columns_, row(c, next_), stride_);
      }
    }
  }

  float* row(int c, int n) { return ring_ + (c * capacity_ + (n - first_) % capacity_) * stride_; }

 private:
  static float* take_floats(Scratch& scratch, int64_t count) {
    return reinterpret_cast<float*>(scratch.take(count * sizeof(float)));
  }

  uint8_t* strip_row(int c, int r) { return strip_ + (c * kFloatStripRows + r) * in_stride_; }

  const std::unique_ptr<Rows> source_;
  const FloatResize& resize_;
  const Table& table_;
  const FloatKernels& kernels_;
  const int first_, end_;
  int next_;
  const int capacity_;
  const int64_t in_stride_, stride_;
  uint8_t* const strip_;
  float* const columns_;
  float* const ring_;
};

}  // namespace

void run_float_band(const BoundStep& bound, int first, int end, const Kernels& kernels) {
  const FloatResize& resize = *bound.step->floats;
  const FloatTaps& taps = resize.y;
  const auto vertical = float_kernels_for(kernels).vertical;
  std::vector<const float*> window(taps.max_count);
  std::vector<float> values(round_up(resize.x.out_size, kFloatBlock));
  for (const CompiledOutput& compiled : bound.compiled->outputs) {
    Scratch scratch;
    NarrowedRows rows(bound.input, resize, compiled.output->table, taps.first[first],
                      taps.end[end - 1], kernels, scratch);
    Writer writer(compiled, *bound.item, end, kernels, scratch);
    for (int y = first; y < end; ++y) {
      rows.request(taps.end[y]);
      for (int c = 0; c < 3; ++c) {
        for (int t = 0; t < taps.count[y]; ++t) window[t] = rows.row(c, taps.of(y)[t].input);
        vertical(window.data(), taps, y, resize.x.out_size, resize.finish, c, values.data());
        writer.add_values(values.data(), c, y);
      }
    }
  }
}

bool to_levels(Span floats, Span levels, const Kernels& kernels, int threads) {
  require(threads >= 1 && threads <= 4096, "the number of threads must be 1 to 4096");
  require(floats.size == checked_mul(levels.size, sizeof(float)), "each value needs one level");
  require(reinterpret_cast<uintptr_t>(floats.data) % sizeof(float) == 0,
          "a tensor is not aligned to its elements");
  const auto* const in = reinterpret_cast<const float*>(floats.data);
  const auto convert = float_kernels_for(kernels).to_levels;
  std::atomic<bool> are_levels{true};
  parallel_for(ceil_div(levels.size, kLevelsInTask), threads, [&](size_t task) {
    const int64_t at = task * kLevelsInTask, count = std::min(kLevelsInTask, levels.size - at);
    if (are_levels && !convert(in + at, count, levels.data + at)) are_levels = false;
  });
  return are_levels;
}

}  // namespace pyvlpre::cpu
