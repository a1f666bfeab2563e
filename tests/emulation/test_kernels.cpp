#include <cuda_runtime.h>

#include "cases.h"
#include "cuda/job.h"
#include "testing.h"

using namespace pyvlpre;
using namespace testing;

namespace {

int run(const std::vector<Item>& items, int device = 0) {
  cuda::Job job(items);
  Bytes description(job.description_bytes()), workspace(job.workspace_bytes(), 0x5A);
  job.describe(span_of(description), span_of(workspace));
  std::copy(description.begin(), description.end(), workspace.begin());
  return job.run(device, nullptr);
}

void check_batches(unsigned seed, int count, int longest_side) {
  Random random(seed);
  while (count--)
    Batch<cuda::CompiledProgram>(random, longest_side).check([](const auto& items) { run(items); });
}

}  // namespace

TEST(small_batches_equal_the_plain_evaluation) { check_batches(11, 300, 70); }

TEST(long_sides_equal_the_plain_evaluation) { check_batches(12, 60, 900); }

TEST(extreme_scales_use_every_kernel) {
  Random random(13);
  int direct = 0, split = 0;
  for (int n = 0; n < 40; ++n) {
    const int along = random.between(2000, 9000), across = random.between(1, 30);
    Case it = n % 2 ? Case(random, random.element(), along, across, 5)
                    : Case(random, random.element(), across, along, 5);
    const cuda::CompiledProgram program(it.width, it.height, it.element, it.stages);
    split += program.steps().size() > it.stages.size();
    direct += program.compiled(0).kernel == cuda::Kernel::kDirect ||
              (program.steps().size() > 1 && program.compiled(1).kernel == cuda::Kernel::kDirect);
    Bytes tensor = it.blank_tensor();
    run({it.item(program, tensor)});
    CHECK(tensor == it.expected());
  }
  CHECK(direct > 10 && split > 10);
}

TEST(launches_do_not_grow_with_the_batch) {
  Random random(14);
  Case it(random, Element::kFloat32, 70);
  const cuda::CompiledProgram program(it.width, it.height, it.element, it.stages);
  Bytes tensor = it.blank_tensor();
  const Item item = it.item(program, tensor);
  CHECK(run(std::vector<Item>(50, item)) == run({item}));
  CHECK(throws<std::runtime_error>([&] { run({item}, 1); }));
}

TEST(launch_limits_are_enforced) {
  const auto status = [](unsigned blocks, unsigned threads, size_t shared) {
    return emulated_launch({blocks, threads, shared, nullptr}, [] {});
  };
  CHECK(status(1, 1024, 48 << 10) == cudaSuccess);
  CHECK(status(0, 32, 0) && status(1u << 31, 32, 0) && status(1, 1025, 0) &&
        status(1, 32, (48 << 10) + 1));
}
