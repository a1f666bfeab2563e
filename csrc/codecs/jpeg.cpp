#include "codecs/jpeg.h"

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <mutex>
#include <numeric>
#include <string>
#include <utility>

// It needs <cstdio> before it.
#include <jpeglib.h>

#include "core/check.h"

#if LIBJPEG_TURBO_VERSION_NUMBER < 2001000
#error "other libraries give other pixels, and earlier versions cannot skip rows reliably"
#endif

namespace pyvlpre::codecs {
namespace {

constexpr int kLeastPixelsForAThread = 1 << 18;
constexpr int kMostSkippers = 3;  // each repeats the entropy decoding, for ever less gain
constexpr int kStep = 32;         // rows between looks at the other threads; whole units

struct Trouble {};

struct Job {
  std::string_view file;
  JpegLayout layout;
  JpegTarget target;

  int reduced(int length) const { return ceil_div(length, target.divisor); }
  int height() const { return reduced(layout.height); }
  int pixel_bytes() const { return target.has_four_bytes ? 4 : layout.channels; }
  size_t row_bytes() const { return size_t(reduced(layout.width)) * pixel_bytes(); }
};

// Reads the file downwards from its top, or from a restart marker that begins a row of units. For
// that, the library is shown a file that has only the rows from there on.
class Decoder {
 public:
  Decoder(const Job& job, int unit_row, size_t offset)
      : job_(job),
        top_(job.reduced(unit_row * job.layout.unit_height)),
        header_(job.file.substr(0, job.layout.scan_at)),
        scan_(job.file.substr(offset)) {
    const int height = job.layout.height - unit_row * job.layout.unit_height;
    header_[job.layout.height_at] = static_cast<char>(height >> 8);
    header_[job.layout.height_at + 1] = static_cast<char>(height);
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = [](j_common_ptr state) { of(state).fail(); };
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level < 0) of(state).fail();
    };
    supply(header_);
    source_.init_source = source_.term_source = [](j_decompress_ptr) {};
    source_.fill_input_buffer = next_piece;
    source_.skip_input_data = skip_bytes;
    source_.resync_to_restart = accept_restart;
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&state_); }

  void start() {
    guarded([&] {
      jpeg_create_decompress(&state_);
      state_.src = &source_;
      jpeg_read_header(&state_, TRUE);
      state_.scale_num = 1;
      state_.scale_denom = job_.target.divisor;
      if (job_.target.has_four_bytes) state_.out_color_space = JCS_EXT_RGBX;
      state_.raw_data_out = job_.target.is_planes;
      jpeg_start_decompress(&state_);
    });
    const bool is_usual = job_.layout.channels == 1 || state_.jpeg_color_space == JCS_YCbCr;
    if (!is_usual || size_t{state_.output_width} * state_.output_components != job_.row_bytes() ||
        top_ + static_cast<int>(state_.output_height) != job_.height()) {
      throw Trouble();
    }
  }

  int row() const { return top_ + static_cast<int>(state_.output_scanline); }

  // The entropy decoding remains, which is about half of the work.
  void skip_to(int y) {
    if (y <= row()) return;
    if (!job_.target.is_planes) return guarded([&] { jpeg_skip_scanlines(&state_, y - row()); });
    // The library cannot skip rows of planes, but it writes nothing of a plane that is not needed.
    set_needed(false);
    guarded([&] {
      while (row() < y) read_units();
    });
    set_needed(true);
  }

  void read_to(int end) {
    guarded([&] {
      while (row() < end) {
        for (const uint8_t* stop : job_.target.stops) {
          if (__atomic_load_n(stop, __ATOMIC_RELAXED)) fail();
        }
        job_.target.is_planes ? read_units() : read_rows(std::min(end - row(), 4));
      }
      if (end == job_.height()) jpeg_finish_decompress(&state_);
    });
  }

 private:
  void read_rows(int count) {
    JSAMPROW rows[4];
    for (int i = 0; i < count; ++i) rows[i] = job_.target.pixels + (row() + i) * job_.row_bytes();
    jpeg_read_scanlines(&state_, rows, count);
  }

  // One row of them.
  void read_units() {
    const JpegPlanes planes(job_.layout);
    const size_t number = row() / job_.layout.unit_height;
    JSAMPROW rows[3][2 * DCTSIZE];
    for (int p = 0; p < job_.layout.channels; ++p) {
      for (int r = 0; r < planes.unit_rows[p]; ++r) {
        const size_t y = number * planes.unit_rows[p] + r;
        rows[p][r] = job_.target.pixels + planes.starts[p] + y * planes.pitches[p];
      }
    }
    JSAMPARRAY all[] = {rows[0], rows[1], rows[2]};
    jpeg_read_raw_data(&state_, all, job_.layout.unit_height);
  }

  void set_needed(bool is_needed) {
    for (int p = 0; p < state_.num_components; ++p)
      state_.comp_info[p].component_needed = is_needed;
  }

  template <typename State>
  static Decoder& of(State* state) {
    return *static_cast<Decoder*>(state->client_data);
  }

  // `calls` must hold nothing that has a destructor.
  template <typename Calls>
  void guarded(Calls calls) {
    if (setjmp(escape_)) throw Trouble();
    calls();
  }
  [[noreturn]] void fail() { std::longjmp(escape_, 1); }

  void supply(std::string_view bytes) {
    source_.next_input_byte = reinterpret_cast<const JOCTET*>(bytes.data());
    source_.bytes_in_buffer = bytes.size();
  }

  static boolean next_piece(j_decompress_ptr state) {
    Decoder& self = of(state);
    if (self.scan_.empty()) self.fail();
    self.supply(self.scan_);
    self.scan_ = {};
    return TRUE;
  }

  static void skip_bytes(j_decompress_ptr state, long count) {
    if (count < 0 || static_cast<size_t>(count) > state->src->bytes_in_buffer) of(state).fail();
    state->src->next_input_byte += count;
    state->src->bytes_in_buffer -= count;
  }

  // Below the top, the markers' numbers do not begin at 0. Their order has been checked.
  static boolean accept_restart(j_decompress_ptr state, int) {
    if (of(state).top_ == 0 || (state->unread_marker & ~7) != JPEG_RST0) of(state).fail();
    state->unread_marker = 0;
    return TRUE;
  }

  const Job& job_;
  const int top_;
  std::string header_;
  std::string_view scan_;
  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  jpeg_source_mgr source_{};
  std::jmp_buf escape_;
};

// With restart markers, each thread begins with an even share of the rows. When it has read those,
// it takes half of the largest share that is left. Here, all rows are rows of units.
class Shares {
 public:
  // Every `period` rows, a marker begins a row.
  Shares(const Job& job, const std::vector<size_t>& offsets, int period, int threads)
      : job_(job), offsets_(offsets), period_(period) {
    const int rows = ceil_div(job.layout.height, job.layout.unit_height);
    for (int n = 0, first = 0; n < threads; ++n) {
      const int end = std::min(border_from((n + 1) * rows / threads), rows);
      shares_.push_back({std::exchange(first, end), end});
    }
  }

  void run(size_t thread) {
    for (Share rows; (rows = claim(thread)).left() || (rows = take_half(thread)).left();) {
      const int top = std::max(rows.first - 1, 0);
      const int columns = ceil_div(job_.layout.width, job_.layout.unit_width);
      Decoder decoder(job_, top, offsets_[top * columns / job_.layout.restart_interval]);
      decoder.start();
      decoder.skip_to(in_target(rows.first));
      for (; rows.left(); rows = claim(thread)) decoder.read_to(in_target(rows.end));
    }
  }

 private:
  static constexpr int kLeastTaken = 3;  // starting a decoder costs about two rows

  struct Share {
    int first = 0, end = 0;
    int left() const { return end - first; }
    Share pop() {
      const int next = std::min(first + 1, end);
      return {std::exchange(first, next), next};
    }
  };

  // A decoder starts a row above its share, whose colours are smoothed with those of that row.
  int border_from(int row) const { return round_up(row - 1, period_) + 1; }

  int in_target(int row) const {
    return std::min(job_.reduced(row * job_.layout.unit_height), job_.height());
  }

  Share claim(size_t thread) {
    const std::lock_guard lock(mutex_);
    return shares_[thread].pop();
  }

  Share take_half(size_t thread) {
    const std::lock_guard lock(mutex_);
    Share& most = *std::max_element(shares_.begin(), shares_.end(),
                                    [](Share a, Share b) { return a.left() < b.left(); });
    const int border = border_from(most.first + most.left() / 2 + 1);
    if (most.end - border < kLeastTaken) return {};
    shares_[thread] = {border, std::exchange(most.end, border)};
    return shares_[thread].pop();
  }

  const Job& job_;
  const std::vector<size_t>& offsets_;
  const int period_;
  std::mutex mutex_;
  std::vector<Share> shares_;
};

// Without restart markers, a further thread skips rows until it is far enough ahead of the lowest
// one to take a fair share of what is left. So a thread that starts late costs nothing.
class Relay {
 public:
  Relay(const Job& job, int threads) : job_(job), ends_(threads, job.height()) {}

  void run(size_t thread) {
    if (thread > 0 && !join()) return;
    Decoder decoder(job_, 0, job_.layout.scan_at);
    decoder.start();
    while (thread > 0) {
      const std::optional<int> start = try_to_take_over(thread, decoder.row());
      if (!start) return;
      if (*start == decoder.row()) break;
      decoder.skip_to(*start);
    }
    for (int end; (end = claim(thread, decoder.row())) > decoder.row();) decoder.read_to(end);
  }

 private:
  bool join() {
    const std::lock_guard lock(mutex_);
    ++skippers_;
    return claimed_ < job_.height();
  }

  // The row from which it may. That moves on while the thread skips to it, ever more slowly.
  std::optional<int> try_to_take_over(size_t thread, int row) {
    const std::lock_guard lock(mutex_);
    const int fair = claimed_ + (job_.height() - claimed_) / (skippers_ + 1) / kStep * kStep;
    if (job_.height() - std::max(row, fair) < 2 * kStep) return {};
    if (row < fair) return fair;
    --skippers_;
    ends_[lowest_] = claimed_ = row;
    lowest_ = thread;
    return row;
  }

  int claim(size_t thread, int row) {
    const std::lock_guard lock(mutex_);
    const int end = std::min(row + kStep, ends_[thread]);
    if (thread == lowest_) claimed_ = end;
    return end;
  }

  const Job& job_;
  std::mutex mutex_;
  std::vector<int> ends_;
  size_t lowest_ = 0;  // the thread that has the last row
  int claimed_ = 0;    // where the rows end that it has begun
  int skippers_ = 0;
};

}  // namespace

JpegPlanes::JpegPlanes(const JpegLayout& layout) : starts{} {
  const int across = ceil_div(layout.width, layout.unit_width);
  const size_t down = ceil_div(layout.height, layout.unit_height);
  for (int p = 0; p < 3; ++p) {
    pitches[p] = across * (p ? DCTSIZE : layout.unit_width);
    unit_rows[p] = p ? DCTSIZE : layout.unit_height;
    starts[p + 1] = starts[p] + (p < layout.channels ? down * unit_rows[p] * pitches[p] : 0);
  }
}

bool decode_jpeg(std::string_view file, const JpegLayout& layout, JpegTarget target, int threads,
                 cpu::ParallelFor parallel_for) {
  const Job job{file, layout, target};
  const int rows = ceil_div(layout.height, layout.unit_height), interval = layout.restart_interval;
  const int64_t worthwhile = int64_t{layout.width} * layout.height / kLeastPixelsForAThread;
  threads =
      static_cast<int>(std::max<int64_t>(1, std::min<int64_t>({threads, worthwhile, rows / 4})));
  // After so many rows of units, a restart marker begins a row again.
  const int period = interval / std::gcd(interval, ceil_div(layout.width, layout.unit_width));
  const bool may_restart = threads > 1 && period <= rows / 4;
  try {
    if (const auto offsets = may_restart ? restart_offsets(file, layout) : std::vector<size_t>();
        !offsets.empty()) {
      Shares shares(job, offsets, period, threads);
      parallel_for(threads, threads, [&](size_t thread) { shares.run(thread); });
    } else {
      const int count = std::min(threads, 1 + kMostSkippers);
      Relay relay(job, count);
      if (count == 1) {
        relay.run(0);
      } else {
        parallel_for(count, threads, [&](size_t thread) { relay.run(thread); });
      }
    }
  } catch (const Trouble&) {
    return false;
  }
  return true;
}

}  // namespace pyvlpre::codecs
