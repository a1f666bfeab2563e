// Sound and mutated files, in buffers of their exact size. PYVLPRE_MUTATIONS makes the run longer.
#include <libdeflate.h>

#include <cstdio>
#include <cstdlib>

// It needs <cstdio> before it.
#include <jpeglib.h>

#include "cases.h"
#include "codecs/jpeg.h"
#include "codecs/png.h"
#include "core/check.h"

namespace {

using namespace pyvlpre;
using testing::Bytes;
using testing::Random;

int mutations() {
  const char* asked = std::getenv("PYVLPRE_MUTATIONS");
  return asked ? std::atoi(asked) : 300;
}

std::string_view view_of(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Bytes random_jpeg(Random& random, int width, int height) {
  jpeg_compress_struct state;
  jpeg_error_mgr errors;
  state.err = jpeg_std_error(&errors);
  jpeg_create_compress(&state);
  unsigned char* file = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&state, &file, &size);
  state.image_width = width;
  state.image_height = height;
  state.input_components = random.one_in(4) ? 1 : 3;
  state.in_color_space = state.input_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, 15, TRUE);
  if (jpeg_component_info& luma = state.comp_info[0]; state.input_components == 3) {
    luma.h_samp_factor = random.between(1, 2);
    luma.v_samp_factor = random.between(1, luma.h_samp_factor);
  }
  if (random.one_in(3)) state.restart_in_rows = random.between(1, 3);
  if (random.one_in(3)) state.restart_interval = random.between(1, 12);
  jpeg_start_compress(&state, TRUE);
  for (Bytes row(3 * width); state.next_scanline < state.image_height;) {
    for (int n = 0; n < width; ++n) row[random.between(0, 3 * width - 1)] = random.engine();
    JSAMPROW rows[] = {row.data()};
    jpeg_write_scanlines(&state, rows, 1);
  }
  jpeg_finish_compress(&state);
  jpeg_destroy_compress(&state);
  Bytes result(file, file + size);
  std::free(file);
  return result;
}

// Half of the changes go to the header.
Bytes mutated(Random& random, Bytes file) {
  for (int n = random.between(1, 3); n > 0 && file.size() > 1; --n) {
    const int last = static_cast<int>(file.size()) - 1;
    const int at = random.between(0, random.one_in(2) ? std::min(last, 700) : last);
    if (random.one_in(9)) {
      file.erase(file.begin() + at, random.one_in(2) ? file.end() : file.begin() + at + 1);
    } else {
      file[at] = random.one_in(3) ? 255 : random.one_in(2) ? random.between(0, 3) : random.engine();
    }
  }
  return Bytes(file.begin(), file.end());
}

// Empty if it is refused. The two ways begin with different rubbish, so a missed row shows.
Bytes decoded(const Bytes& file, int divisor, int threads) {
  const auto layout = codecs::read_layout(view_of(file));
  if (!layout || int64_t{layout->width} * layout->height > 1 << 23) return {};
  const bool has_four_bytes = layout->width % 2;
  const int row = ceil_div(layout->width, divisor) * (has_four_bytes ? 4 : layout->channels);
  Bytes pixels(row * ceil_div(layout->height, divisor), threads);
  const codecs::JpegTarget target{pixels.data(), divisor, {}, has_four_bytes};
  return decode_jpeg(view_of(file), *layout, target, threads, cpu::parallel_for) ? pixels : Bytes();
}

// Rows that only pad the planes are left as they were.
Bytes planes(const Bytes& file, int threads) {
  const auto layout = codecs::read_layout(view_of(file));
  if (!layout || int64_t{layout->width} * layout->height > 1 << 23) return {};
  Bytes samples(codecs::JpegPlanes(*layout).starts[3]);
  const codecs::JpegTarget target{samples.data(), 1, {}, false, true};
  return decode_jpeg(view_of(file), *layout, target, threads, cpu::parallel_for) ? samples
                                                                                 : Bytes();
}

TEST(jpeg_is_the_same_on_any_number_of_threads) {
  Random random(1);
  for (int n = 0; n < mutations() / 10; ++n) {
    const int width = random.between(100, 1500);
    const Bytes file = random_jpeg(random, width, random.between(600'000, 1'500'000) / width);
    const int divisor = random.one_in(2) ? 1 : 1 << random.between(1, 3);
    const Bytes expected = decoded(file, divisor, 1);
    CHECK(!expected.empty() && decoded(file, divisor, random.between(2, 5)) == expected);
    CHECK(decoded(file, divisor, n % 2 ? 16 : 64) == expected);
    const Bytes own = planes(file, 1);
    CHECK(!own.empty() && planes(file, random.between(2, 5)) == own);
    planes(mutated(random, file), 3);
    for (int m = 0; m < 4; ++m) {
      const Bytes bad = mutated(random, file), shared = decoded(bad, divisor, 3);
      const Bytes alone = decoded(bad, divisor, 1);
      CHECK(shared.empty() || alone.empty() || shared == alone);
    }
  }
}

TEST(mutated_jpeg_headers_and_markers) {
  Random random(2);
  int accepted = 0, refused = 0;
  for (int n = 0; n < mutations(); ++n) {
    const Bytes file = random_jpeg(random, random.between(1, 60), random.between(1, 60));
    for (int m = 0; m < 20; ++m) {
      const Bytes bad = mutated(random, file);
      if (const auto layout = codecs::read_layout(view_of(bad))) {
        for (size_t at : restart_offsets(view_of(bad), *layout)) CHECK(at <= bad.size());
      }
      ++(decoded(bad, 1, 1).empty() ? refused : accepted);
    }
  }
  CHECK(accepted > 0 && refused > 0);
}

// As the PNG specification words it.
int predicted(int filter, int left, int up, int corner) {
  const int guess = left + up - corner;
  int nearest = left;
  for (const int it : {up, corner}) {
    if (std::abs(guess - it) < std::abs(guess - nearest)) nearest = it;
  }
  const int choices[] = {0, left, up, (left + up) / 2, nearest};
  return choices[filter];
}

TEST(png_rows_and_mutated_streams) {
  Random random(3);
  libdeflate_compressor* compressor = libdeflate_alloc_compressor(1);
  for (int n = 0; n < 5 * mutations(); ++n) {
    const int channels = random.one_in(3) ? 1 : random.between(3, 4);
    codecs::PngRows rows{nullptr, random.between(1, 70), random.between(1, 9), channels};
    const int stride = static_cast<int>(rows.stride()), rarity = random.one_in(2) ? 1 : 40;
    Bytes filtered(stride * rows.height), expected(filtered.size()), result(filtered.size());
    for (int at = 0; at < stride * rows.height; ++at) {
      const int x = at % stride;
      if (x == 0) {
        expected[at] = filtered[at] = std::min(random.between(0, 7), 4);
        continue;
      }
      const auto before = [&](bool left, bool up) {
        const bool is_outside = (left && x <= channels) || (up && at < stride);
        return is_outside ? 0 : expected[at - left * channels - up * stride];
      };
      filtered[at] = random.one_in(rarity) ? random.engine() : 0;
      expected[at] =
          filtered[at] + predicted(filtered[at - x], before(1, 0), before(0, 1), before(1, 1));
    }
    Bytes stream(filtered.size() + 100);
    stream.resize(libdeflate_zlib_compress(compressor, filtered.data(), filtered.size(),
                                           stream.data(), stream.size()));
    rows.data = result.data();
    CHECK(decode_png(view_of(stream), rows) && result == expected);
    CHECK(!decode_png(view_of(mutated(random, stream)), rows) || result == expected);
  }
  libdeflate_free_compressor(compressor);
}

}  // namespace
