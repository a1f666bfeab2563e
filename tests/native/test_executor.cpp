#include <deque>

#include "cases.h"
#include "cpu/executor.h"
#include "testing.h"

using namespace pyvlpre;
using namespace testing;

namespace {

void check_batches(unsigned seed, int batches, int longest_side, int threads) {
  Random random(seed);
  while (batches--) {
    const int element_size = 1 << random.between(0, 2);
    std::deque<Case> cases;
    std::deque<cpu::CompiledProgram> programs;
    std::vector<Bytes> expected;
    for (int n = random.between(1, 4); n > 0; --n) {
      Case& it = cases.emplace_back(random, element_size, longest_side);
      programs.emplace_back(it.width, it.height, element_size, it.stages);
      expected.push_back(it.expected());
    }
    for (const cpu::Kernels* kernels : cpu::available_kernels()) {
      std::vector<Bytes> tensors(cases.size());
      std::vector<Item> items;
      for (size_t i = 0; i < cases.size(); ++i) {
        tensors[i] = cases[i].blank_tensor();
        items.push_back(cases[i].item(programs[i], tensors[i]));
      }
      cpu::execute(items, *kernels, threads);
      CHECK(tensors == expected);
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
