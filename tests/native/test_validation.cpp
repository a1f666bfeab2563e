#include <cstdio>
#include <cstdlib>
#include <limits>

#include "cases.h"
#include "cpu/executor.h"
#include "testing.h"

using namespace pyvlpre;
using namespace testing;

namespace {

void run(Case& it, Bytes& tensor) {
  const cpu::CompiledProgram program(it.width, it.height, it.element, it.stages);
  cpu::execute({it.item(program, tensor)}, *cpu::available_kernels().front(), 1);
}

template <typename Number>
void mutate(Number& value, Random& random) {
  using Limits = std::numeric_limits<Number>;
  const Number choices[] = {0, -1, 1, 3, Limits::min(), Limits::max(), Limits::max() / 2 + 1};
  const auto nudged = static_cast<uint64_t>(value) + random.between(-3, 3);
  value = random.one_in(2) ? choices[random.between(0, 6)] : static_cast<Number>(nudged);
}

void mutate_one_field(Case& it, Random& random) {
  std::vector<int*> small = {&it.width, &it.height};
  std::vector<int64_t*> large;
  for (PlaneView& plane : it.planes) {
    large.insert(large.end(), {&plane.offset, &plane.x_stride, &plane.y_stride});
  }
  for (Stage& stage : it.stages) {
    small.insert(small.end(), {&stage.input, &stage.width, &stage.height, &stage.canvas.width,
                               &stage.canvas.height, &stage.canvas.left, &stage.canvas.top});
    if (auto& box = stage.region) {
      small.insert(small.end(), {&box->left, &box->top, &box->width, &box->height});
    }
    for (Output& output : stage.outputs) {
      Layout& layout = output.layout;
      small.insert(small.end(), {&output.tensor, &output.left, &output.top, &layout.copies.count});
      large.push_back(&layout.copies.stride);
      for (int64_t& channel : layout.channels) large.push_back(&channel);
      for (Digits* axis : {&layout.x, &layout.y}) {
        for (Digit& digit : *axis) small.push_back(&digit.count), large.push_back(&digit.stride);
      }
    }
  }
  if (random.one_in(2)) {
    mutate(*small[random.engine() % small.size()], random);
  } else {
    mutate(*large[random.engine() % large.size()], random);
  }
}

}  // namespace

TEST(a_buffer_one_byte_short_is_refused) {
  Random random(4);
  for (int n = 0; n < 200; ++n) {
    Case it(random, random.element(), 40);
    Bytes tensor = it.blank_tensor();
    run(it, tensor);
    (random.one_in(2) ? tensor : it.memory).pop_back();
    CHECK(throws<std::invalid_argument>([&] { run(it, tensor); }));
  }
}

// The sanitizers are the judge of the jobs that are accepted.
TEST(a_mutated_job_is_refused_or_stays_in_bounds) {
  const char* asked = std::getenv("PYVLPRE_FUZZ_ROUNDS");
  const int rounds = asked ? std::atoi(asked) : 8000;
  Random random(5);
  int refused = 0;
  for (int n = 0; n < rounds; ++n) {
    Case it(random, random.element(), 24);
    Bytes tensor = it.blank_tensor();
    for (int changes = random.between(1, 3); changes > 0; --changes) mutate_one_field(it, random);
    refused += throws<std::invalid_argument>([&] { run(it, tensor); });
  }
  std::printf("mutated jobs: %d refused, %d run\n", refused, rounds - refused);
  CHECK(refused > rounds / 10 && rounds - refused > rounds / 20);
}
