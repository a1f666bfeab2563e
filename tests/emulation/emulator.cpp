// Runs a CUDA grid on one x86-64 host thread.
//
// Each thread of a block is a fibre that runs until its next barrier, so threads are as far apart
// as barriers allow. They take turns forwards, backwards or shuffled, and blocks run in a shuffled
// order. Shared memory starts as noise, and under AddressSanitizer it ends where the launch said.
#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>

#include <mutex>
#include <numeric>
#include <random>
#include <vector>

namespace {
constexpr size_t kSharedBytes = 48 << 10;  // what every GPU grants without being asked for more
constexpr size_t kStackBytes = 64 << 10;
constexpr unsigned kMostThreads = 1024;
constexpr int kFinished = -1;
}  // namespace

namespace pyvlpre::cuda {
uint4 shared_memory[kSharedBytes / sizeof(uint4)];
}

dim3 threadIdx, blockIdx;

// Saves the callee-saved registers and the stack pointer, and resumes from another stack.
extern "C" void emulated_switch(void** save, void* resume);
asm(R"(
.text
.hidden emulated_switch
.type emulated_switch, @function
emulated_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace {

struct Context {
  void* stack_pointer = nullptr;
  const void* stack = nullptr;
  size_t stack_bytes = 0;
};

struct Fibre : Context {
  std::vector<uint4> memory = std::vector<uint4>(kStackBytes / sizeof(uint4));
  int waiting_at = 0;  // the line of a barrier, or kFinished
};

Context scheduler;
Fibre* current;
const std::function<void()>* body;
std::mt19937 engine;

void switch_context(Context& from, Context& to) {
#ifdef __SANITIZE_ADDRESS__
  void* fake_stack;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  emulated_switch(&from.stack_pointer, to.stack_pointer);
  __sanitizer_finish_switch_fiber(fake_stack, &to.stack, &to.stack_bytes);
#else
  emulated_switch(&from.stack_pointer, to.stack_pointer);
#endif
}

[[noreturn]] void fibre_main() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes);
#endif
  for (;;) {
    (*body)();
    emulated_barrier(kFinished);
  }
}

Fibre& fibre(unsigned thread) {
  static auto& fibres = *new std::vector<Fibre*>(kMostThreads);
  if (!fibres[thread]) {
    Fibre& it = *(fibres[thread] = new Fibre);
    it.stack = it.memory.data();
    it.stack_bytes = kStackBytes;
    // Six registers, then the address to return to, aligned as if fibre_main had been called.
    void** top = reinterpret_cast<void**>(it.memory.data() + it.memory.size());
    top[-2] = reinterpret_cast<void*>(fibre_main);
    it.stack_pointer = top - 8;
  }
  return *fibres[thread];
}

// False if its threads did not all meet at the same barriers.
bool run_block(unsigned threads) {
  std::vector<unsigned> order(threads);
  std::iota(order.begin(), order.end(), 0);
  const unsigned style = engine() % 3;
  if (style == 1) std::reverse(order.begin(), order.end());
  for (;;) {
    if (style == 2) std::shuffle(order.begin(), order.end(), engine);
    for (unsigned thread : order) {
      threadIdx = dim3(thread, 0, 0);
      switch_context(scheduler, *(current = &fibre(thread)));
    }
    for (unsigned thread : order) {
      if (fibre(thread).waiting_at != current->waiting_at) return false;
    }
    if (current->waiting_at == kFinished) return true;
  }
}

__attribute__((no_sanitize("address", "undefined"))) void poison_shared_memory(size_t bytes) {
  const uint32_t seed = engine();
  for (uint32_t i = 0; i * sizeof(uint4) < bytes; ++i) {
    const uint32_t noise = (seed + i) * 2654435761u;
    pyvlpre::cuda::shared_memory[i] = {noise, ~noise, noise * 7, noise * 11};
  }
}

}  // namespace

void emulated_barrier(int line) {
  current->waiting_at = line;
  switch_context(*current, scheduler);
}

cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorLaunchFailure) return "threads of a block disagree about a barrier";
  return error == cudaErrorInvalidDevice ? "invalid device ordinal" : "invalid configuration";
}

cudaError_t emulated_launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (grid.x < 1 || grid.x > INT32_MAX || block.x < 1 || block.x > kMostThreads ||
      grid.y * grid.z * block.y * block.z != 1 || config.dynamicSmemBytes > kSharedBytes) {
    return cudaErrorInvalidConfiguration;
  }
  static std::mutex mutex;
  static bool broken = false;  // sticky, as on a GPU: some fibres are stuck in an old kernel
  const std::lock_guard<std::mutex> lock(mutex);
  [[maybe_unused]] auto* shared = reinterpret_cast<char*>(pyvlpre::cuda::shared_memory);
  ASAN_POISON_MEMORY_REGION(shared, kSharedBytes);
  ASAN_UNPOISON_MEMORY_REGION(shared, config.dynamicSmemBytes);

  body = &thread;
  std::vector<unsigned> blocks(grid.x);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), engine);
  for (unsigned index : blocks) {
    blockIdx = dim3(index, 0, 0);
    poison_shared_memory(config.dynamicSmemBytes);
    broken = broken || !run_block(block.x);
  }
  return broken ? cudaErrorLaunchFailure : cudaSuccess;
}
