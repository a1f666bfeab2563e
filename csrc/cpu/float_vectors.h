// The float kernels, in the compiler's own vectors. float_kernels.cpp includes this once for each
// instruction set, after it has defined `Floats` and `fused`.

constexpr int kLanes = sizeof(Floats) / sizeof(float);
using Words = int32_t __attribute__((vector_size(sizeof(Floats))));
using Four = float __attribute__((vector_size(16)));

template <typename T>
PYVLPRE_INLINE T load(const void* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <typename T>
PYVLPRE_INLINE void store(void* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

// Weighs kCount neighbouring values at once. Those of tap t begin at input(t).
template <int kCount, typename Input>
PYVLPRE_INLINE void weigh(const FloatTaps& taps, int i, Input input, float* out) {
  constexpr int kVectors = kCount / kLanes;
  const FloatTap* own = taps.of(i);
  const int count = taps.count[i];
  Floats sums[kVectors];
  for (int v = 0; v < kVectors; ++v) sums[v] = load<Floats>(input(0) + v * kLanes) * own[0].weight;
  int t = 1;
  for (; t < first_fused_tap(count); ++t) {
    for (int v = 0; v < kVectors; ++v)
      sums[v] += load<Floats>(input(t) + v * kLanes) * own[t].weight;
  }
  for (; t < count; ++t) {
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = fused(load<Floats>(input(t) + v * kLanes), own[t].weight, sums[v]);
    }
  }
  for (int v = 0; v < kVectors; ++v) store(out + v * kLanes, sums[v]);
}

// A lane holds a row, so a word from each row has four columns.
template <size_t... kRows>
PYVLPRE_INLINE void to_four_columns(const uint8_t* in, int64_t stride, float scale, float* columns,
                                    std::index_sequence<kRows...>) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  const Words words = {load<int32_t>(in + static_cast<int>(kRows) * stride)...};
  for (int x = 0; x < 4; ++x) {
    store(columns + x * kFloatStripRows,
          __builtin_convertvector((words >> 8 * x) & 255, Floats) * scale);
  }
}

template <int... kLanesOfBoth>
PYVLPRE_INLINE Four picked(Four first, Four second) {
#ifdef __clang__
  return __builtin_shufflevector(first, second, kLanesOfBoth...);
#else
  using Indices = int32_t __attribute__((vector_size(16)));
  return __builtin_shuffle(first, second, Indices{kLanesOfBoth...});
#endif
}

PYVLPRE_INLINE void to_four_rows(const float* columns, float* out, int64_t stride) {
  const auto a = load<Four>(columns), b = load<Four>(columns + kFloatStripRows),
             c = load<Four>(columns + 2 * kFloatStripRows),
             d = load<Four>(columns + 3 * kFloatStripRows);
  const Four ab[2] = {picked<0, 4, 1, 5>(a, b), picked<2, 6, 3, 7>(a, b)};
  const Four cd[2] = {picked<0, 4, 1, 5>(c, d), picked<2, 6, 3, 7>(c, d)};
  for (int n = 0; n < 2; ++n) {
    store(out + 2 * n * stride, picked<0, 1, 4, 5>(ab[n], cd[n]));
    store(out + (2 * n + 1) * stride, picked<2, 3, 6, 7>(ab[n], cd[n]));
  }
}

PYVLPRE_INLINE bool are_scaled_levels(const float* values) {
  int misses = 0;
  for (int level = 0; level < 256; ++level) {
    misses |= values[level] != static_cast<float>(level) * values[1];
  }
  return !misses;
}

// The strip is turned on its side, so that all lanes have the same weights.
void horizontal(const uint8_t* in, int64_t in_stride, const float* values, const FloatTaps& taps,
                float* columns, float* out, int64_t out_stride) {
  constexpr int64_t kRows = kFloatStripRows;
  const bool is_plain =
      static_cast<int>(taps.inputs.size()) == taps.in_size && are_scaled_levels(values);
  alignas(64) float sums[kFloatBlock][kRows] = {};
  for (int left = 0, turned = 0; left < taps.out_size; left += kFloatBlock) {
    const int count = std::min(kFloatBlock, taps.out_size - left), end = taps.end[left + count - 1];
    for (; is_plain && turned < end; turned += 4) {
      for (int r = 0; r < kRows; r += kLanes) {
        to_four_columns(in + r * in_stride + turned, in_stride, values[1],
                        columns + turned * kRows + r, std::make_index_sequence<kLanes>());
      }
    }
    for (; turned < end; ++turned) {
      const uint8_t* column = in + taps.inputs[turned];
      for (int r = 0; r < kRows; ++r) columns[turned * kRows + r] = values[column[r * in_stride]];
    }
    for (int x = 0; x < count; ++x) {
      const FloatTap* own = taps.of(left + x);
      weigh<kRows>(taps, left + x, [=](int t) { return columns + own[t].input * kRows; }, sums[x]);
    }
    for (int r = 0; r < kRows; r += 4) {
      for (int x = 0; x < kFloatBlock; x += 4) {
        to_four_rows(&sums[x][r], out + r * out_stride + left + x, out_stride);
      }
    }
  }
}

// Beside this number a float has no room for a fraction, so adding it rounds a half to even.
constexpr float kRounder = 3 << 22;

void vertical(const float* const* rows, const FloatTaps& taps, int y, int width,
              const Finish& finish, int channel, float* out) {
  const float mean = finish.mean[channel], spread = finish.spread[channel];
  const bool clamps = finish.clamps, rounds = finish.rounds, scales = mean != 0 || spread != 1;
  for (int left = 0; left < width; left += kFloatBlock) {
    weigh<kFloatBlock>(taps, y, [=](int t) { return rows[t] + left; }, out + left);
    for (int x = left; (clamps || rounds || scales) && x < left + kFloatBlock; x += kLanes) {
      constexpr Floats kBlack{}, kWhite = kBlack + 255.0f;
      Floats sum = load<Floats>(out + x);
      if (clamps) {
        sum = sum > kBlack ? sum : kBlack;
        sum = sum < kWhite ? sum : kWhite;
      }
      if (rounds) sum = sum + kRounder - kRounder;
      store(out + x, scales ? (sum - mean) / spread : sum);
    }
  }
}

// A cast would be undefined for values out of range.
bool to_levels(const float* in, int64_t count, uint8_t* __restrict out) {
  int misses = 0;
  for (int64_t i = 0; i < count; ++i) {
    const float shifted = in[i] + kRounder;
    const int32_t level = load<int32_t>(&shifted) & 255;
    misses |= static_cast<float>(level) != in[i];
    out[i] = static_cast<uint8_t>(level);
  }
  return !misses;
}

constexpr FloatKernels kKernels = {horizontal, vertical, to_levels};
