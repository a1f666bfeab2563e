#include "core/float_taps.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"

namespace pyvlpre {
namespace {

// Until the inputs are numbered, a tap names a place on the axis.
using Row = std::vector<FloatTap>;

float triangle(float x) { return std::max(1.0f - std::fabs(x), 0.0f); }

float keys_cubic(float x) {
  x = std::fabs(x);
  if (x < 1.0f) return std::fma(std::fma(1.5f, x, -2.5f) * x, x, 1.0f);
  if (x < 2.0f) return std::fma(std::fma(std::fma(-0.5f, x, 2.5f), x, -4.0f), x, 2.0f);
  return 0.0f;
}

// Each expression has the precision that torch gives it. In double precision throughout, the
// centres of a large picture would lie a ten-thousandth of a pixel from torch's.
Row antialiased(int in_size, int out_size, bool is_cubic, int i) {
  const float scale = static_cast<float>(in_size) / static_cast<float>(out_size);
  const float stretch = std::max(scale, 1.0f), support = (1 + is_cubic) * stretch,
              inverse = 1 / stretch;
  const int most = std::min(2 * static_cast<int>(std::ceil(support)) + 1, in_size);
  const auto centre = static_cast<float>(scale * (i + 0.5));
  const int first = std::clamp(static_cast<int>(centre - support + 0.5), 0, in_size - 1);
  const int end = std::min(static_cast<int>(centre + support + 0.5), in_size);
  Row row(std::clamp(end - first, 1, most));
  float sum = 0.0f;
  int input = first;
  for (FloatTap& tap : row) {
    const float distance = static_cast<float>(input) - centre;
    const auto x = static_cast<float>((distance + 0.5) * inverse);
    tap = {input++, is_cubic ? keys_cubic(x) : triangle(x)};
    sum += tap.weight;
  }
  for (FloatTap& tap : row) tap.weight /= sum != 0.0f ? sum : 1.0f;
  return row;
}

// The second tap comes first in the sum. At an odd whole factor, only the middle pixel counts.
Row aliased(int in_size, int out_size, bool is_cubic, int i) {
  const int factor = in_size / out_size;
  if (in_size % out_size == 0 && factor % 2) return {{i * factor + factor / 2, 1.0f}};
  const float scale = static_cast<float>(in_size) / static_cast<float>(out_size);
  const float centre = std::fma(scale, static_cast<float>(i) + 0.5f, -0.5f);
  const float place = is_cubic ? centre : std::max(centre, 0.0f);
  const int before = std::min(static_cast<int>(std::floor(place)), in_size - 1);
  const float past = std::clamp(place - static_cast<float>(before), 0.0f, 1.0f), rest = 1 - past;
  const auto at = [&](int step) { return std::clamp(before + step, 0, in_size - 1); };
  if (!is_cubic) return {{at(1), past}, {at(0), rest}};
  const auto inner = [](float x) { return std::fma(1.25f, x, -2.25f) * x * x + 1; };
  const auto outer = [](float x) { return std::fma(std::fma(-0.75f, x, 3.75f), x, -6.0f) * x + 3; };
  return {{at(0), inner(past)},
          {at(-1), outer(past + 1)},
          {at(1), inner(rest)},
          {at(2), outer(rest + 1)}};
}

}  // namespace

FloatTaps::FloatTaps(int in_size, int out_size, Filter filter)
    : in_size(in_size), out_size(out_size) {
  require(is_side(in_size) && is_side(out_size), "a side must be 1 to 16777216 pixels long");
  const bool is_cubic = filter == Filter::kBicubic || filter == Filter::kAliasedBicubic;
  const bool antialiases = filter == Filter::kBicubic || filter == Filter::kBilinear;
  require(is_cubic || antialiases || filter == Filter::kAliasedBilinear,
          "a float resize is bilinear or bicubic");
  const auto row_of = antialiases && in_size != out_size ? antialiased : aliased;
  std::vector<Row> rows;
  std::vector<int> positions(in_size, -1);
  for (int i = 0; i < out_size; ++i) {
    for (const FloatTap& tap : rows.emplace_back(row_of(in_size, out_size, is_cubic, i))) {
      positions[tap.input] = 0;
    }
    max_count = std::max(max_count, count.emplace_back(static_cast<int>(rows.back().size())));
  }
  for (int place = 0; place < in_size; ++place) {
    if (positions[place] < 0) continue;
    positions[place] = static_cast<int>(inputs.size());
    inputs.push_back(place);
  }
  for (Row& row : rows) {
    first.push_back(in_size);
    end.push_back(0);
    for (FloatTap& tap : row) {
      tap.input = positions[tap.input];
      first.back() = std::min(first.back(), tap.input);
      end.back() = std::max(end.back(), tap.input + 1);
    }
    row.resize(max_count);
    taps.insert(taps.end(), row.begin(), row.end());
  }
}

}  // namespace pyvlpre
