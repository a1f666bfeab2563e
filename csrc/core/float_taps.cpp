#include "core/float_taps.h"

#include <algorithm>
#include <cmath>

#include "core/check.h"

namespace pyvlpre {
namespace {

// Until the inputs are numbered, a tap names a place on the axis.
using Row = std::vector<FloatTap>;

float keys_cubic(float x) {
  x = std::fabs(x);
  if (x < 1.0f) return std::fma(std::fma(1.5f, x, -2.5f) * x, x, 1.0f);
  if (x < 2.0f) return std::fma(std::fma(std::fma(-0.5f, x, 2.5f), x, -4.0f), x, 2.0f);
  return 0.0f;
}

// Each expression has the precision that torch gives it. In double precision throughout, the
// centres of a large picture would lie a ten-thousandth of a pixel from torch's.
Row antialiased(int in_size, int out_size, int i) {
  const float scale = static_cast<float>(in_size) / static_cast<float>(out_size);
  const float stretch = std::max(scale, 1.0f), support = 2 * stretch, inverse = 1 / stretch;
  const int most = std::min(2 * static_cast<int>(std::ceil(support)) + 1, in_size);
  const auto centre = static_cast<float>(scale * (i + 0.5));
  const int first = std::clamp(static_cast<int>(centre - support + 0.5), 0, in_size - 1);
  const int end = std::min(static_cast<int>(centre + support + 0.5), in_size);
  Row row(std::clamp(end - first, 1, most));
  float sum = 0.0f;
  int input = first;
  for (FloatTap& tap : row) {
    const float distance = static_cast<float>(input) - centre;
    tap = {input++, keys_cubic(static_cast<float>((distance + 0.5) * inverse))};
    sum += tap.weight;
  }
  for (FloatTap& tap : row) tap.weight /= sum != 0.0f ? sum : 1.0f;
  return row;
}

// An odd factor picks the middle pixel. An even one weighs the middle four, the second first.
Row aliased(int in_size, int out_size, int i) {
  constexpr float kInner = 19.0f / 32, kOuter = -3.0f / 32;
  const int factor = in_size / out_size, middle = i * factor + factor / 2;
  if (factor % 2) return {{middle, 1.0f}};
  return {{middle - 1, kInner},
          {std::max(middle - 2, 0), kOuter},
          {middle, kInner},
          {std::min(middle + 1, in_size - 1), kOuter}};
}

}  // namespace

FloatTaps::FloatTaps(int in_size, int out_size, Filter filter)
    : in_size(in_size), out_size(out_size) {
  require(is_side(in_size) && is_side(out_size), "a side must be 1 to 16777216 pixels long");
  require(
      filter == Filter::kBicubic || (filter == Filter::kAliasedBicubic && in_size % out_size == 0),
      "a float resize is bicubic, and without antialiasing divides the sides by whole numbers");
  const auto row_of = filter == Filter::kBicubic && in_size != out_size ? antialiased : aliased;
  std::vector<Row> rows;
  std::vector<int> positions(in_size, -1);
  for (int i = 0; i < out_size; ++i) {
    for (const FloatTap& tap : rows.emplace_back(row_of(in_size, out_size, i))) {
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
