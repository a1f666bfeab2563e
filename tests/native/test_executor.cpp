#include "cases.h"
#include "cpu/executor.h"
#include "testing.h"

using namespace pyvlpre;
using namespace testing;

namespace {

void check_batches(unsigned seed, int batches, int longest_side, int threads) {
  Random random(seed);
  while (batches--) {
    Batch<cpu::CompiledProgram> batch(random, longest_side);
    for (const cpu::Kernels* kernels : cpu::available_kernels()) {
      batch.check([&](const auto& items) { cpu::execute(items, *kernels, threads); });
    }
  }
}

}  // namespace

TEST(kernels_on_small_batches_equal_the_plain_evaluation) { check_batches(1, 500, 70, 1); }

TEST(kernels_on_long_sides_equal_the_plain_evaluation) { check_batches(2, 60, 900, 1); }

TEST(kernels_on_many_threads_equal_the_plain_evaluation) {
  for (int threads : {7, 16, 64}) check_batches(threads, 10, 700, threads);
}

// Both fallbacks give right results, so nothing else would notice them.
TEST(the_vector_kernels_are_chosen_and_compute_the_usual_table) {
#ifdef __aarch64__
  CHECK(std::string(cpu::available_kernels().front()->name) == "neon");
#endif
  for (const Element element : {Element::kFloat32, Element::kFloat16, Element::kBFloat16}) {
    Table table{{}, 255, {0.485f}, {0.229f}};
    TableBits bits{};
    for (int level = 0; level < 256; ++level) {
      bits[0][level] = to_bits((level / 255.0f - 0.485f) / 0.229f, element);
    }
    CHECK(cpu::make_mapping(table, bits, 0, element).has_formula);
  }
}

TEST(halving_has_the_weights_worked_by_hand) {
  const Taps pillow = make_taps(8, 4, Filter::kBilinear, Precision::kPillow);
  CHECK(pillow.shift == 22 && pillow.first[1] == 1 && pillow.count[1] == 4);
  const std::vector<int32_t> eighths(pillow.weight(1), pillow.weight(1) + 4);
  CHECK(eighths == std::vector<int32_t>{1 << 19, 3 << 19, 3 << 19, 1 << 19});
  // The largest weight is 3/7, at the edges. Times 2^16 it is the last that fits int16.
  const Taps torchvision = make_taps(8, 4, Filter::kBilinear, Precision::kTorchvision);
  CHECK(torchvision.shift == 16 && torchvision.weight(0)[0] == 28087);
}
