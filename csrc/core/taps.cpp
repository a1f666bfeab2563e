// Every expression here keeps the references' order of operations: a last-place difference in a
// double can move an integer weight. For the same reason it needs -ffp-contract=off.
#include "core/taps.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/check.h"

namespace pyvlpre {
namespace {

double triangle(double x) {
  x = std::fabs(x);
  return x < 1.0 ? 1.0 - x : 0.0;
}

double keys_cubic(double x) {
  constexpr double a = -0.5;
  x = std::fabs(x);
  if (x < 1.0) return ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0;
  if (x < 2.0) return (((x - 5.0) * x + 8.0) * x - 4.0) * a;
  return 0.0;
}

double sharper_cubic(double x) {
  constexpr double a = -0.75;
  x = std::fabs(x);
  if (x < 1.0) return ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0;
  if (x < 2.0) return ((a * x - 5.0 * a) * x + 8.0 * a) * x - 4.0 * a;
  return 0.0;
}

double sinc(double x) {
  if (x == 0.0) return 1.0;
  x *= M_PI;
  return std::sin(x) / x;
}

double lanczos3(double x) { return -3.0 <= x && x < 3.0 ? sinc(x) * sinc(x / 3.0) : 0.0; }

double box(double x) { return -0.5 < x && x <= 0.5 ? 1.0 : 0.0; }

// Pillow has the window's two constants in single precision.
double hamming(double x) {
  x = std::fabs(x);
  if (x == 0.0) return 1.0;
  return x < 1.0 ? sinc(x) * (0.54f + 0.46f * std::cos(x * M_PI)) : 0.0;
}

// A whole row at a time, so that the curve is inlined and vectorised.
template <double (*kAt)(double)>
void apply(double* values, int count) {
  for (int i = 0; i < count; ++i) values[i] = kAt(values[i]);
}

struct Curve {
  double radius;
  void (*apply)(double* values, int count);
};

Curve curve_of(Filter filter) {
  if (filter == Filter::kBicubic) return {2.0, apply<keys_cubic>};
  if (filter == Filter::kAliasedBicubic) return {2.0, apply<sharper_cubic>};
  if (filter == Filter::kLanczos) return {3.0, apply<lanczos3>};
  if (filter == Filter::kBox) return {0.5, apply<box>};
  return {1.0, filter == Filter::kHamming ? apply<hamming> : apply<triangle>};
}

int int16_shift(double largest_weight) {
  int shift = 0;
  while (shift < kPillowShift &&
         static_cast<int>(0.5 + largest_weight * (1 << (shift + 1))) < (1 << 15)) {
    ++shift;
  }
  return shift;
}

// Weights before they are rounded, in rows of `Taps::max_count`.
struct RealWeights {
  std::vector<double> values;
  double largest = 0;
};

double scale_of(Interval covered, int out_size) {
  return static_cast<double>(covered.to - covered.from) / out_size;
}

RealWeights antialiased(Taps& taps, Curve curve, Interval covered) {
  const double scale = scale_of(covered, taps.out_size);
  const double stretch = std::max(scale, 1.0);
  const double support = curve.radius * stretch;
  const double inverse_stretch = 1.0 / stretch;
  for (int i = 0; i < taps.out_size; ++i) {
    const double centre = covered.from + (i + 0.5) * scale;
    const int end = std::min(static_cast<int>(centre + support + 0.5), taps.in_size);
    taps.first[i] = std::max(static_cast<int>(centre - support + 0.5), 0);
    taps.count[i] = end - taps.first[i];
    taps.max_count = std::max(taps.max_count, taps.count[i]);
  }

  std::vector<double> real(static_cast<size_t>(taps.out_size) * taps.max_count);
  double largest = 0.0;
  for (int i = 0; i < taps.out_size; ++i) {
    const double centre = covered.from + (i + 0.5) * scale;
    double* row = real.data() + static_cast<size_t>(i) * taps.max_count;
    const int first = taps.first[i], count = taps.count[i];
    for (int t = 0; t < count; ++t) row[t] = (t + first - centre + 0.5) * inverse_stretch;
    curve.apply(row, count);
    double sum = 0.0, peak = 0.0;
    for (int t = 0; t < count; ++t) {
      sum += row[t];
      peak = std::max(peak, row[t]);
    }
    if (sum == 0.0) sum = 1.0;
    for (int t = 0; t < count; ++t) row[t] /= sum;
    largest = std::max(largest, peak / sum);
  }
  return {std::move(real), largest};
}

// The curve keeps its width, and taps beyond an edge add their weight to the edge's pixel. torch
// finds the pixel before the centre in single precision, and its largest weight among partial sums.
RealWeights aliased(Taps& taps, Curve curve) {
  const double scale = static_cast<double>(taps.in_size) / taps.out_size;
  const int radius = static_cast<int>(curve.radius), last = taps.in_size - 1;
  taps.max_count = 2 * radius;
  RealWeights real{std::vector<double>(static_cast<size_t>(taps.out_size) * taps.max_count)};
  for (int i = 0; i < taps.out_size; ++i) {
    double centre = std::fma(scale, i + 0.5, -0.5);
    if (radius == 1) centre = std::max(centre, 0.0);
    const int before = std::min(static_cast<int>(std::floor(static_cast<float>(centre))), last);
    const double fraction = std::clamp(centre - before, 0.0, 1.0);
    taps.first[i] = std::max(before + 1 - radius, 0);
    taps.count[i] = std::min(before + radius, last) + 1 - taps.first[i];
    double* row = real.values.data() + static_cast<size_t>(i) * taps.max_count;
    for (int distance = 1 - radius; distance <= radius; ++distance) {
      double& weight = row[std::clamp(before + distance, 0, last) - taps.first[i]];
      double value = distance - fraction;
      curve.apply(&value, 1);
      weight += value;
      real.largest = std::max(real.largest, weight);
    }
  }
  return real;
}

// Each output is one of the inputs.
void pick_nearest(Taps& taps, Filter filter, Interval covered, bool is_copied) {
  const double step = scale_of(covered, taps.out_size);
  const float scale = static_cast<float>(taps.in_size) / static_cast<float>(taps.out_size);
  double walked = covered.from + step * 0.5;  // Pillow adds up its steps, and so their errors
  for (int i = 0; i < taps.out_size; ++i, walked += step) {
    double place = walked;
    if (is_copied) {
      place = i;
    } else if (filter == Filter::kTorchNearest) {
      place = static_cast<float>(i) * scale;
    } else if (filter == Filter::kTorchNearestExact) {
      place = static_cast<float>((i + 0.5) * scale);
    } else if (filter == Filter::kTorchNearestExactFused) {
      place = static_cast<float>(std::fma(scale, static_cast<float>(i) + 0.5f, -0.5f) + 0.5);
    }
    taps.first[i] = std::clamp(static_cast<int>(place), 0, taps.in_size - 1);
  }
  taps.shift = taps.max_count = 1;
  taps.count.assign(taps.out_size, 1);
  taps.weights.assign(taps.out_size, 1 << taps.shift);
}

}  // namespace

Taps make_taps(int in_size, int out_size, Filter filter, Precision precision,
               std::optional<Interval> part) {
  require(is_side(in_size) && is_side(out_size), "a side must be 1 to 16777216 pixels long");
  const Interval covered = part.value_or(Interval{0, static_cast<float>(in_size)});
  require(covered.from >= 0 && covered.from < covered.to && covered.to <= in_size,
          "a box must lie within its input");
  const bool widens = filter < Filter::kAliasedBilinear;
  require(!part || widens || filter == Filter::kPillowNearest, "only Pillow's filters take a box");
  const bool is_copied = in_size == out_size && covered.from == 0 && covered.to == in_size;
  Taps taps;
  taps.in_size = in_size;
  taps.out_size = out_size;
  taps.first.resize(out_size);
  taps.count.resize(out_size);
  if (filter >= Filter::kPillowNearest || is_copied) {
    pick_nearest(taps, filter, covered, is_copied);
    return taps;
  }

  const Curve curve = curve_of(filter);
  const RealWeights real = widens ? antialiased(taps, curve, covered) : aliased(taps, curve);
  taps.shift = precision == Precision::kPillow ? kPillowShift : int16_shift(real.largest);
  const double one = 1 << taps.shift;
  taps.weights.resize(real.values.size());
  std::transform(real.values.begin(), real.values.end(), taps.weights.begin(), [one](double it) {
    return static_cast<int32_t>(it * one + (it < 0.0 ? -0.5 : 0.5));
  });
  return taps;
}

Taps cropped(Taps taps, int first, int end, int offset, int in_size) {
  const auto keep = [&](std::vector<int32_t>& values, size_t each) {
    values.resize(end * each);
    values.erase(values.begin(), values.begin() + first * each);
  };
  keep(taps.first, 1);
  keep(taps.count, 1);
  keep(taps.weights, taps.max_count);
  for (int32_t& input : taps.first) input += offset;
  taps.in_size = in_size;
  taps.out_size = end - first;
  return taps;
}

}  // namespace pyvlpre
