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

// Neighbouring bands both compute the input rows at their border, so none should be thin.
constexpr int kLeastBandRows = 64;
constexpr int64_t kLevelsInTask = 1 << 18;

void check_threads(int threads) {
  require(threads >= 1 && threads <= 4096, "the number of threads must be 1 to 4096");
}

float* floats_in(Span memory) {
  require(reinterpret_cast<uintptr_t>(memory.data) % sizeof(float) == 0,
          "a tensor is not aligned to its elements");
  return reinterpret_cast<float*>(memory.data);
}

// The last rows of the picture between the passes, in a ring of whole strips.
class NarrowedRows {
 public:
  NarrowedRows(const Image& image, const FloatTaps& taps, int first, int end, int window,
               const Kernels& kernels, Scratch& scratch)
      : source_(resampled_rows(image, {}, end, kernels, scratch)),
        taps_(taps),
        kernels_(float_kernels_for(kernels)),
        first_(first),
        end_(end),
        next_(first),
        capacity_(round_up(window + kFloatStripRows - 1, kFloatStripRows)),
        in_stride_(round_up(image.width, kFloatBlock)),
        // An odd number of cache lines, so that a window's rows spread over all cache sets.
        stride_(round_up(taps.out_size, kFloatBlock) + 16),
        strip_(scratch.take(3 * kFloatStripRows * in_stride_)),
        columns_(take_floats(scratch, kFloatStripRows * in_stride_)),
        ring_(take_floats(scratch, 3 * capacity_ * stride_)) {
    std::memset(strip_, 0, 3 * kFloatStripRows * in_stride_);
  }

  void request(int end) {
    for (; next_ < end; next_ += kFloatStripRows) {
      for (int y = next_; y < std::min(next_ + kFloatStripRows, end_); ++y) {
        source_->request(y, y + 1);
        for (int c = 0; c < 3; ++c) {
          std::memcpy(strip_row(c, y - next_), source_->row(c, y), taps_.in_size);
        }
      }
      for (int c = 0; c < 3; ++c) {
        kernels_.horizontal(strip_row(c, 0), in_stride_, taps_, columns_, row(c, next_), stride_);
      }
    }
  }

  float* row(int c, int y) { return ring_ + (c * capacity_ + (y - first_) % capacity_) * stride_; }

 private:
  static float* take_floats(Scratch& scratch, int64_t count) {
    return reinterpret_cast<float*>(scratch.take(count * sizeof(float)));
  }

  uint8_t* strip_row(int c, int r) { return strip_ + (c * kFloatStripRows + r) * in_stride_; }

  const std::unique_ptr<Rows> source_;
  const FloatTaps& taps_;
  const FloatKernels& kernels_;
  const int first_, end_;
  int next_;
  const int capacity_;
  const int64_t in_stride_, stride_;
  uint8_t* const strip_;
  float* const columns_;
  float* const ring_;
};

void resize_band(const Image& image, const FloatTaps& x_taps, const FloatTaps& y_taps, int first,
                 int end, const Kernels& kernels, float* frame) {
  Scratch scratch;
  NarrowedRows rows(image, x_taps, y_taps.first[first], y_taps.end(end - 1), y_taps.max_count,
                    kernels, scratch);
  const auto vertical = float_kernels_for(kernels).vertical;
  std::vector<const float*> window(y_taps.max_count);
  for (int y = first; y < end; ++y) {
    rows.request(y_taps.end(y));
    for (int c = 0; c < 3; ++c) {
      for (int t = 0; t < y_taps.count[y]; ++t) window[t] = rows.row(c, y_taps.first[y] + t);
      vertical(window.data(), y_taps, y, x_taps.out_size,
               frame + (int64_t{c} * y_taps.out_size + y) * x_taps.out_size);
    }
  }
}

}  // namespace

void resize_in_floats(const std::vector<FloatFrame>& frames, int width, int height, Span tensor,
                      const Kernels& kernels, int threads) {
  check_threads(threads);
  require(is_side(width) && is_side(height), "a side must be 1 to 16777216 pixels long");
  if (frames.empty()) return;
  float* const out = floats_in(tensor);
  const Image& model = frames[0].image;
  const int64_t each = int64_t{3} * width * height;
  for (const auto& [image, number] : frames) {
    require(image.width == model.width && image.height == model.height,
            "the pictures must have one size");
    require(number >= 0 && number < tensor.size / int64_t{sizeof(float)} / each,
            "an output reaches outside its tensor");
  }
  const FloatTaps x_taps(model.width, width), y_taps(model.height, height);
  const size_t wanted = threads == 1 ? 1 : ceil_div<size_t>(2 * threads, frames.size());
  const int64_t bands = std::clamp<size_t>(height / kLeastBandRows, 1, wanted);
  parallel_for(frames.size() * bands, threads, [&](size_t task) {
    const FloatFrame& frame = frames[task % frames.size()];
    const int64_t band = task / frames.size();
    resize_band(frame.image, x_taps, y_taps, height * band / bands, height * (band + 1) / bands,
                kernels, out + frame.number * each);
  });
}

bool to_levels(Span floats, Span levels, const Kernels& kernels, int threads) {
  check_threads(threads);
  require(floats.size == checked_mul(levels.size, sizeof(float)), "each value needs one level");
  const float* const in = floats_in(floats);
  const auto convert = float_kernels_for(kernels).to_levels;
  std::atomic<bool> are_levels{true};
  parallel_for(ceil_div(levels.size, kLevelsInTask), threads, [&](size_t task) {
    const int64_t at = task * kLevelsInTask, count = std::min(kLevelsInTask, levels.size - at);
    if (are_levels && !convert(in + at, count, levels.data + at)) are_levels = false;
  });
  return are_levels;
}

}  // namespace pyvlpre::cpu
