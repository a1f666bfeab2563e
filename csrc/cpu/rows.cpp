#include "cpu/rows.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "core/check.h"

namespace pyvlpre::cpu {
namespace {

// What a link's reader will ask for: at most `window` rows at once, all below `end`.
struct Demand {
  int window;
  int end;
  bool in_strips = false;  // whole ones, which never overlap
};

struct Tools {
  const Kernels& kernels;
  Scratch& scratch;
};

Packing planar(int width) { return {1, {0, 0, 0}, width}; }

// An odd number of cache lines, so that the rows of a strip spread over all cache sets.
int64_t padded_stride(int bytes) { return round_up<int64_t>(bytes + kRowSlack, 64) | 64; }

bool lie_evenly(const uint8_t* const* starts, int count, int64_t stride) {
  const auto address = [&](int y) { return reinterpret_cast<uintptr_t>(starts[y]); };
  for (int y = 1; y < count; ++y) {
    if (address(y) - address(y - 1) != static_cast<uintptr_t>(stride)) return false;
  }
  return true;
}

// The image's own memory, where the kernels can read it as it lies.
class ImageRows final : public Rows {
 public:
  static std::optional<Packing> packing_of(const Image& image) {
    const Plane* planes = image.planes;
    const int64_t step = planes[0].x_stride;
    for (int c = 1; c < 3; ++c) {
      if (planes[c].x_stride != step || planes[c].y_stride != planes[0].y_stride) return {};
    }
    if (image.is_yuv) return {};
    if (step == 1) return planar(image.width);
    if (step != 3 && step != 4) return {};
    Packing packing{static_cast<int>(step), {}, 0};
    for (int c = 0; c < 3; ++c) {
      const uintptr_t offset = reinterpret_cast<uintptr_t>(planes[c].origin) -
                               reinterpret_cast<uintptr_t>(first_byte(image));
      if (offset >= static_cast<uintptr_t>(step)) return {};
      packing.offsets[c] = static_cast<int>(offset);
    }
    const int last_offset = *std::max_element(packing.offsets, packing.offsets + 3);
    packing.row_bytes = (image.width - 1) * packing.step + last_offset + 1;
    return packing;
  }

  ImageRows(const Image& image, const Packing& packing, Demand demand) : end_(demand.end) {
    packing_ = packing;
    stride_ = image.planes[0].y_stride;
    starts_ = image.rows;
    for (int c = 0; c < 3; ++c) planes_[c] = image.planes[c].origin;
    if (packing.step > 1) planes_[0] = first_byte(image);
  }

  void request(int, int) override {}

  Upcoming upcoming(int plane, int first, int end) const override {
    const int count = std::min(end, end_) - first;
    if (count <= 0 || stride_ <= 0 || stride_ > 2 * packing_.row_bytes) return {};
    if (starts_ && !lie_evenly(starts_ + first, count, stride_)) return {};
    return {row(plane, first), (count - 1) * stride_ + packing_.row_bytes};
  }

 private:
  const int end_;

  static const uint8_t* first_byte(const Image& image) {
    const Plane* planes = image.planes;
    return std::min({planes[0].origin, planes[1].origin, planes[2].origin}, std::less<>());
  }
};

// Rows computed `batch` at a time into a ring.
class RingRows : public Rows {
 public:
  void request(int first, int end) final {
    for (next_ = std::max(next_, first); next_ < end; next_ += batch_) {
      compute(next_, std::min(batch_, end_ - next_));
    }
  }

 protected:
  RingRows(const Packing& packing, Demand demand, int batch, Tools tools)
      : kernels_(tools.kernels), batch_(batch), end_(demand.end) {
    int capacity = 1;
    while (capacity < demand.window + (demand.in_strips ? 0 : batch - 1)) capacity *= 2;
    packing_ = packing;
    mask_ = capacity - 1;
    const int64_t plane_stride = padded_stride(packing.row_bytes);
    stride_ = plane_stride * packing.num_planes();
    const uint8_t* ring = tools.scratch.take(capacity * stride_);
    for (int p = 0; p < packing.num_planes(); ++p) planes_[p] = ring + p * plane_stride;
  }

  // May write all `batch` rows from y, even where `count` is less.
  virtual void compute(int y, int count) = 0;

  uint8_t* slot(int plane, int y) { return const_cast<uint8_t*>(row(plane, y)); }

  void strip_slots(int y, StripOut& slots) {
    for (int c = 0; c < 3; ++c) {
      for (int r = 0; r < batch_; ++r) slots[c][r] = slot(c, y + r);
    }
  }

  const Kernels& kernels_;

 private:
  const int batch_;
  const int end_;
  int next_ = 0;
};

Plane from_row(const Plane& plane, int y) {
  return {plane.at(0, y), plane.x_stride, plane.y_stride};
}

// RGB with any strides, made planar.
class GatheredRows final : public RingRows {
 public:
  GatheredRows(const Image& image, Demand demand, Tools tools)
      : RingRows(planar(image.width), demand, tools.kernels.strip_rows, tools), image_(image) {}

 private:
  void compute(int y, int count) override {
    StripOut out;
    strip_slots(y, out);
    const auto* const starts = image_.rows;
    const bool is_even = !starts || lie_evenly(starts + y, count, image_.planes[0].y_stride);
    for (int c = 0; c < 3; ++c) {
      for (int r = 0; r < (is_even ? 1 : count); ++r) {
        Plane rows = image_.planes[c];
        rows.origin = starts ? moved(rows.origin, starts, y + r) : rows.at(0, y);
        kernels_.gather(rows, image_.width, is_even ? count : 1, out[c] + r);
      }
    }
  }

  const Image image_;
};

// A quarter-turned picture whose channels lie together, as in a photo that was taken upright. A
// strip's bytes adjoin in each column, so they are turned as one plane, and dealt to the channels.
class TurnedRows final : public RingRows {
 public:
  static std::optional<Packing> packing_of(Image image) {
    if (image.rows) return {};
    const int64_t stride = image.planes[0].y_stride;
    for (Plane& it : image.planes) {
      it = {it.origin, stride < 0 ? -it.y_stride : it.y_stride, it.x_stride};
    }
    const auto packing = ImageRows::packing_of(image);
    const auto apart = [&](int c) { return packing->offsets[c] != packing->offsets[(c + 1) % 3]; };
    return packing && apart(0) && apart(1) && apart(2) ? packing : std::nullopt;
  }

  TurnedRows(const Image& image, const Packing& packing, Demand demand, Tools tools)
      : RingRows(planar(image.width), demand, tools.kernels.strip_rows, tools),
        image_(image),
        source_(packing),
        unused_(tools.scratch.take(padded_stride(image.width))) {}

 private:
  void compute(int y, int count) override {
    const Plane& red = image_.planes[0];
    const int step = source_.step, strip = kernels_.strip_rows, *offsets = source_.offsets;
    const int bytes = (count - 1) * step + *std::max_element(offsets, offsets + 3) + 1;
    uint8_t* rows[4 * kMostStripRows];
    std::fill_n(rows, bytes, unused_);
    for (int r = 0; r < count; ++r) {
      const int pixel = red.y_stride > 0 ? r : count - 1 - r;
      for (int c = 0; c < 3; ++c) rows[pixel * step + offsets[c]] = slot(c, y + r);
    }
    const uint8_t* first = red.at(0, red.y_stride > 0 ? y : y + count - 1) - offsets[0];
    for (int next = 0; next < bytes; next += strip) {
      const int at = std::max(0, std::min(next, bytes - strip));
      kernels_.gather({first + at, red.x_stride, 1}, image_.width, std::min(strip, bytes),
                      rows + at);
    }
  }

  const Image image_;
  const Packing source_;
  uint8_t* const unused_;
};

// One plane read downwards, a contiguous row at a time.
class PlaneReader {
 public:
  PlaneReader(const Plane& plane, int width, int height, Tools tools)
      : plane_(plane), width_(width), height_(height), kernels_(tools.kernels) {
    if (plane.x_stride == 1) return;
    uint8_t* memory = tools.scratch.take(kernels_.strip_rows * padded_stride(width));
    for (int r = 0; r < kernels_.strip_rows; ++r) strip_[r] = memory + r * padded_stride(width);
  }

  const uint8_t* row(int y) {
    if (plane_.x_stride == 1) return plane_.at(0, y);
    if (y >= top_ + kernels_.strip_rows) {
      top_ = y;
      kernels_.gather(from_row(plane_, y), width_, std::min(kernels_.strip_rows, height_ - y),
                      strip_);
    }
    return strip_[y - top_];
  }

 private:
  const Plane plane_;
  const int width_;
  const int height_;
  const Kernels& kernels_;
  uint8_t* strip_[kMostStripRows] = {};
  int top_ = -kMostStripRows;
};

class YuvRows final : public RingRows {
 public:
  YuvRows(const Image& image, Demand demand, Tools tools)
      : RingRows(planar(image.width), demand, 1, tools),
        y_(image.planes[0], image.width, image.height, tools),
        u_(image.planes[1], image.width / 2, image.height / 2, tools),
        v_(image.planes[2], image.width / 2, image.height / 2, tools),
        matrix_(image.matrix) {}

 private:
  void compute(int y, int) override {
    const uint8_t* const yuv[3] = {y_.row(y), u_.row(y / 2), v_.row(y / 2)};
    uint8_t* const rgb[3] = {slot(0, y), slot(1, y), slot(2, y)};
    kernels_.convert_yuv(yuv, packing_.row_bytes, matrix_, rgb);
  }

  PlaneReader y_, u_, v_;
  const YuvMatrix matrix_;
};

// Neighbouring outputs share most of their input rows. If those do not fit the first-level cache,
// several outputs are computed together, a stretch of columns at a time.
class VerticalRows final : public RingRows {
 public:
  static Demand demand_on_input(const Weights& weights, Demand demand) {
    const Taps& taps = weights.taps();
    int window = 0;
    for (int y = 0; y < demand.end; ++y) {
      window =
          std::max(window, taps.end(std::min(y + batch_for(taps), demand.end) - 1) - taps.first[y]);
    }
    return {window, taps.end(demand.end - 1)};
  }

  VerticalRows(std::unique_ptr<Rows> input, const Weights& weights, Demand demand, Tools tools)
      : RingRows(input->packing(), demand, batch_for(weights.taps()), tools),
        input_(std::move(input)),
        weights_(weights),
        window_(weights.taps().max_count + 3) {}

 private:
  static constexpr int kCachedBytes = 24000;

  static int batch_for(const Taps& taps) { return taps.max_count > 8 ? 4 : 1; }

  void compute(int top, int rows) override {
    const Taps& taps = weights_.taps();
    const int end = taps.end(top + rows - 1), bytes = packing_.row_bytes;
    const int next_end = taps.end(std::min(top + 2 * rows, taps.out_size) - 1);
    const int stretches =
        rows > 1 ? ceil_div(bytes, std::max(256, kCachedBytes / taps.max_count)) : 1;
    const int stretch = round_up(ceil_div(bytes, stretches), 64);
    input_->request(taps.first[top], end);
    for (int p = 0; p < packing_.num_planes(); ++p) {
      Upcoming upcoming = input_->upcoming(p, end, next_end);
      const int64_t share = ceil_div<int64_t>(upcoming.bytes, stretches * rows);
      for (int x = 0; x < bytes; x += stretch) {
        for (int y = top; y < top + rows; ++y) {
          const int count = taps.count[y];
          for (int t = 0; t < count; ++t) window_[t] = input_->row(p, taps.first[y] + t) + x;
          std::fill_n(&window_[count], 3, window_[count - 1]);
          const Upcoming own = {upcoming.data, std::min(share, upcoming.bytes)};
          upcoming = {own.data + own.bytes, upcoming.bytes - own.bytes};
          kernels_.vertical(window_.data(), weights_, y, std::min(stretch, bytes - x), own,
                            slot(p, y) + x);
        }
      }
    }
  }

  const std::unique_ptr<Rows> input_;
  const Weights& weights_;
  std::vector<const uint8_t*> window_;
};

class HorizontalRows final : public RingRows {
 public:
  static Demand demand_on_input(Demand demand, Tools tools) {
    return {tools.kernels.strip_rows, demand.end, true};
  }

  HorizontalRows(std::unique_ptr<Rows> input, const Weights& weights, Demand demand, Tools tools)
      : RingRows(planar(weights.taps().out_size), demand, tools.kernels.strip_rows, tools),
        input_(std::move(input)),
        weights_(weights),
        columns_(tools.scratch.take(horizontal_scratch(weights, kernels_.strip_rows))) {}

 private:
  void compute(int y, int count) override {
    const int rows = kernels_.strip_rows;
    input_->request(y, y + count);
    StripIn in = {};
    Upcoming upcoming[3];
    for (int p = 0; p < input_->packing().num_planes(); ++p) {
      for (int r = 0; r < rows; ++r) in[p][r] = input_->row(p, y + std::min(r, count - 1));
      upcoming[p] = input_->upcoming(p, y + rows, y + 2 * rows);
    }
    StripOut out;
    strip_slots(y, out);
    kernels_.horizontal(in, input_->packing(), weights_, upcoming, columns_, out);
  }

  const std::unique_ptr<Rows> input_;
  const Weights& weights_;
  uint8_t* const columns_;
};

// Builds the chain from its last pass backwards. Only the horizontal pass unpacks channels, so
// without one the source itself must be planar.
std::unique_ptr<Rows> chain(const Image& image, Resampling passes, bool must_be_planar,
                            Demand demand, Tools tools) {
  if (passes.vertical && !(passes.horizontal && passes.vertical_first)) {
    const Weights& weights = *std::exchange(passes.vertical, nullptr);
    auto input =
        chain(image, passes, must_be_planar, VerticalRows::demand_on_input(weights, demand), tools);
    return std::make_unique<VerticalRows>(std::move(input), weights, demand, tools);
  }
  if (passes.horizontal) {
    const Weights& weights = *std::exchange(passes.horizontal, nullptr);
    auto input = chain(image, passes, false, HorizontalRows::demand_on_input(demand, tools), tools);
    return std::make_unique<HorizontalRows>(std::move(input), weights, demand, tools);
  }
  if (image.is_yuv) return std::make_unique<YuvRows>(image, demand, tools);
  const std::optional<Packing> packing = ImageRows::packing_of(image);
  if (packing && (packing->step == 1 || !must_be_planar)) {
    return std::make_unique<ImageRows>(image, *packing, demand);
  }
  if (const std::optional<Packing> turned = TurnedRows::packing_of(image)) {
    return std::make_unique<TurnedRows>(image, *turned, demand, tools);
  }
  return std::make_unique<GatheredRows>(image, demand, tools);
}

}  // namespace

std::unique_ptr<Rows> resampled_rows(const Image& image, const Resampling& resampling, int end,
                                     const Kernels& kernels, Scratch& scratch) {
  return chain(image, resampling, true, {1, end}, {kernels, scratch});
}

}  // namespace pyvlpre::cpu
