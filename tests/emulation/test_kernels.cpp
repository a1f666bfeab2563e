#include <cuda_runtime.h>

#include <algorithm>

#include "cases.h"
#include "cuda/job.h"
#include "testing.h"

using namespace pyvlpre;
using namespace testing;

namespace {

// See Note [Address spaces].
template <typename T>
T* on_device(T* host) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(host) + kDeviceOffset);
}

Span on_device(Bytes& bytes) { return {on_device(bytes.data()), span_of(bytes).size}; }

// A program with its constants. It has an H100's shared memory, or the least that any GPU has.
struct Resident : cuda::CompiledProgram {
  Bytes constants = Bytes(constant_bytes());

  Resident(int width, int height, Element element, const std::vector<Stage>& stages)
      : CompiledProgram(width, height, element, stages,
                        height % 4 ? cuda::prepare_device(0) : 48 << 10) {
    write_constants(span_of(constants), on_device(constants));
  }
};

int run_in_place(const std::vector<Item>& items, int device = 0) {
  int64_t bytes = 0;
  for (const Item& item : items)
    bytes += static_cast<const Resident*>(item.program)->scratch_bytes();
  Bytes scratch(bytes, 0x5A);
  const std::vector<cuda::Launch> launches = cuda::launches_for(items, on_device(scratch));
  for (const cuda::Launch& it : launches) cuda::launch(it, device, nullptr);
  return static_cast<int>(launches.size());
}

// Returns the number of launches.
int run(std::vector<Item> items, int device = 0) {
  for (Item& item : items) {
    for (Plane& plane : item.image.planes) plane.origin = on_device(plane.origin);
    for (uint8_t*& start : item.starts) start = on_device(start);
  }
  return run_in_place(items, device);
}

void check_batches(unsigned seed, int count, int longest_side) {
  Random random(seed);
  while (count--)
    Batch<Resident>(random, longest_side).check([](const auto& items) { run(items); });
}

}  // namespace

TEST(small_batches_equal_the_plain_evaluation) { check_batches(11, 300, 70); }

TEST(long_sides_equal_the_plain_evaluation) { check_batches(12, 60, 900); }

TEST(extreme_scales_use_every_kernel) {
  Random random(13);
  int direct = 0, split = 0;
  for (int n = 0; n < 60; ++n) {
    const int along = random.between(2000, 9000), across = random.between(1, 30);
    Case it = n % 2 ? Case(random, random.element(), along, across, 5)
                    : Case(random, random.element(), across, along, 5);
    const Resident program(it.width, it.height, it.element, it.stages);
    const std::vector<Step>& steps = program.steps();
    const auto is_read = [](const Step& step) { return step.kept; };
    const Program given(it.width, it.height, it.element, it.stages);
    split += std::count_if(steps.begin(), steps.end(), is_read) >
             std::count_if(given.steps().begin(), given.steps().end(), is_read);
    for (size_t s = 0; s < steps.size(); ++s) {
      direct += program.compiled(s).kernel == cuda::Kernel::kDirect && steps[s].width > 0;
    }
    Bytes tensor = it.blank_tensor();
    run({it.item(program, tensor)});
    CHECK(tensor == it.expected());
  }
  CHECK(direct > 10 && split > 10);
}

TEST(a_stack_takes_the_launches_of_one_picture) {
  Random random(14);
  for (int round = 0; round < 60; ++round) {
    Case it(random, random.element(), 70);
    const Resident program(it.width, it.height, it.element, it.stages);
    Bytes alone = it.blank_tensor();
    const int launches = run({it.item(program, alone)});

    // The gaps put the later pictures and outputs at other alignments than the first.
    constexpr int kHeight = 3;
    const size_t source_step = it.memory.size() + random.between(0, 16);
    const int64_t tensor_step = it.elements + random.between(0, 8);
    Bytes sources((kHeight - 1) * source_step + it.memory.size()), expected;
    Bytes tensor(kHeight * tensor_step * size_of(it.element), 0xA5);
    std::vector<Item> items;
    for (int n = 0; n < kHeight; ++n) {
      for (uint8_t& byte : it.memory) byte = random.engine();
      std::copy(it.memory.begin(), it.memory.end(), sources.begin() + n * source_step);
      const Bytes own = it.expected();
      expected.insert(expected.end(), own.begin(), own.end());
      expected.resize((n + 1) * tensor_step * size_of(it.element), 0xA5);
      auto planes = it.planes;
      for (PlaneView& plane : planes)
        plane.memory = span_of(sources), plane.offset += n * source_step;
      items.push_back(make_item(program, make_image(it.width, it.height, planes, it.matrix),
                                {span_of(tensor)}, {n * tensor_step}));
    }
    CHECK(run(items) == launches);
    CHECK(tensor == expected);
  }
}

TEST(a_host_address_or_a_missing_device_is_an_error) {
  Random random(15);
  Case it(random, Element::kFloat32, 70);
  const Resident program(it.width, it.height, it.element, it.stages);
  Bytes tensor = it.blank_tensor();
  const Item item = it.item(program, tensor);
  CHECK(throws<std::runtime_error>([&] { run_in_place({item}); }));
  CHECK(throws<std::runtime_error>([&] { run({item}, 1); }));
}

TEST(launch_limits_are_enforced) {
  const auto status = [](unsigned blocks, unsigned threads, size_t shared) {
    return emulated_launch({blocks, threads, shared, nullptr}, [] {});
  };
  const int allowed = cuda::prepare_device(0);
  CHECK(status(1, 1024, allowed) == cudaSuccess);
  CHECK(status(0, 32, 0) && status(1u << 31, 32, 0) && status(1, 1025, 0) &&
        status(1, 32, allowed + 1));
}
