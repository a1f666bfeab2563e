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

TEST(small_batches_equal_the_plain_evaluation) { check_batches(1, 500, 70, 1); }

TEST(long_sides_equal_the_plain_evaluation) { check_batches(2, 60, 900, 1); }

TEST(bands_on_many_threads_equal_the_plain_evaluation) { check_batches(3, 25, 700, 7); }

TEST(halving_has_the_weights_worked_by_hand) {
  const Taps pillow = make_taps(8, 4, Filter::kBilinear, Precision::kPillow);
  CHECK(pillow.shift == 22 && pillow.first[1] == 1 && pillow.count[1] == 4);
  const std::vector<int32_t> eighths(pillow.weight(1), pillow.weight(1) + 4);
  CHECK(eighths == std::vector<int32_t>{1 << 19, 3 << 19, 3 << 19, 1 << 19});
  // The largest weight is 3/7, at the edges. Times 2^16 it is the last that fits int16.
  const Taps torchvision = make_taps(8, 4, Filter::kBilinear, Precision::kTorchvision);
  CHECK(torchvision.shift == 16 && torchvision.weight(0)[0] == 28087);
}
