// Every expression here keeps the references' order of operations: a last-place difference in a
// double can move an integer weight. For the same reason it needs -ffp-contract=off.
#include "core/taps.h"

#include <algorithm>
#include <cmath>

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

double sinc(double x) {
  if (x == 0.0) return 1.0;
  x *= M_PI;
  return std::sin(x) / x;
}

double lanczos3(double x) { return -3.0 <= x && x < 3.0 ? sinc(x) * sinc(x / 3.0) : 0.0; }

struct Curve {
  double radius;
  double (*at)(double);
};

Curve curve_of(Filter filter) {
  if (filter == Filter::kBilinear) return {1.0, triangle};
  if (filter == Filter::kBicubic) return {2.0, keys_cubic};
  return {3.0, lanczos3};
}

int int16_shift(double largest_weight) {
  int shift = 0;
  while (shift < kPillowShift &&
         static_cast<int>(0.5 + largest_weight * (1 << (shift + 1))) < (1 << 15)) {
    ++shift;
  }
  return shift;
}

}  // namespace

Taps make_taps(int in_size, int out_size, Filter filter, Precision precision) {
  require(is_side(in_size) && is_side(out_size), "a side must be 1 to 16777216 pixels long");
  const Curve curve = curve_of(filter);
  const double scale = static_cast<double>(in_size) / out_size;
  const double stretch = std::max(scale, 1.0);
  const double support = curve.radius * stretch;
  const double inverse_stretch = 1.0 / stretch;

  Taps taps;
  taps.in_size = in_size;
  taps.out_size = out_size;
  taps.first.resize(out_size);
  taps.count.resize(out_size);
  for (int i = 0; i < out_size; ++i) {
    const double centre = (i + 0.5) * scale;
    taps.first[i] = std::max(static_cast<int>(centre - support + 0.5), 0);
    taps.count[i] = std::min(static_cast<int>(centre + support + 0.5), in_size) - taps.first[i];
    taps.max_count = std::max(taps.max_count, taps.count[i]);
  }

  std::vector<double> real(static_cast<size_t>(out_size) * taps.max_count);
  for (int i = 0; i < out_size; ++i) {
    const double centre = (i + 0.5) * scale;
    double* row = real.data() + static_cast<size_t>(i) * taps.max_count;
    double sum = 0.0;
    for (int t = 0; t < taps.count[i]; ++t) {
      row[t] = curve.at((t + taps.first[i] - centre + 0.5) * inverse_stretch);
      sum += row[t];
    }
    for (int t = 0; t < taps.count[i] && sum != 0.0; ++t) row[t] /= sum;
  }

  taps.shift = precision == Precision::kPillow
                   ? kPillowShift
                   : int16_shift(*std::max_element(real.begin(), real.end()));
  const double one = 1 << taps.shift;
  taps.weights.resize(real.size());
  std::transform(real.begin(), real.end(), taps.weights.begin(), [one](double weight) {
    return static_cast<int32_t>(weight * one + (weight < 0.0 ? -0.5 : 0.5));
  });
  return taps;
}

}  // namespace pyvlpre
