// Runs a CUDA grid on one x86-64 host thread.
//
// Each thread of a block is a fibre. A warp's threads meet at each instruction that they execute
// together, and the warp runs on until its next barrier, so warps are as far apart as barriers
// allow. They take turns forwards, backwards or shuffled, and blocks run in a shuffled order.
// Shared memory starts as noise, and under AddressSanitizer it ends where the launch said.
#include "emulator.h"

#include <sanitizer/asan_interface.h>

#include <mutex>
#include <numeric>
#include <random>
#include <vector>

namespace {
constexpr size_t kSharedBytes = 228 << 10;  // of an H100's multiprocessor
constexpr size_t kStackBytes = 64 << 10;
constexpr unsigned kMostThreads = 1024;
constexpr int kFinished = -1, kInWarp = -2;
size_t allowed_shared_bytes = 48 << 10;  // what every GPU grants without being asked for more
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
  int waiting_at = 0;  // the line of a barrier, kInWarp or kFinished
  WarpInstruction instruction = nullptr;
  std::vector<std::pair<uint4*, uint4>> copies;
};

Context scheduler;
Fibre* current;
const std::function<void()>* body;
std::mt19937 engine;
void* operands[kWarpSize];
bool bad_access;
cudaError_t failure = cudaSuccess;  // sticky, as on a GPU: some fibres may be stuck in a kernel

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
    current->copies.clear();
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

// Up to its next barrier. False if its threads did not all meet at the same places.
bool run_warp(unsigned warp, bool backwards) {
  for (;;) {
    const Fibre* previous = nullptr;
    for (unsigned n = 0; n < kWarpSize; ++n, previous = current) {
      threadIdx.x = warp * kWarpSize + (backwards ? kWarpSize - 1 - n : n);
      switch_context(scheduler, *(current = &fibre(threadIdx.x)));
      if (previous && (previous->waiting_at != current->waiting_at ||
                       previous->instruction != current->instruction)) {
        return false;
      }
    }
    if (current->waiting_at != kInWarp) return true;
    current->instruction(operands);
  }
}

bool run_block(unsigned warps) {
  std::vector<unsigned> order(warps);
  std::iota(order.begin(), order.end(), 0);
  const unsigned style = engine() % 3;
  if (style == 1) std::reverse(order.begin(), order.end());
  for (;;) {
    if (style == 2) std::shuffle(order.begin(), order.end(), engine);
    for (unsigned warp : order) {
      if (!run_warp(warp, engine() % 2)) return false;
    }
    for (unsigned warp : order) {
      if (fibre(warp * kWarpSize).waiting_at != current->waiting_at) return false;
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

struct Grid {
  cudaLaunchConfig_t config;
  std::function<void()> thread;

  cudaError_t run() const {
    static std::mutex mutex;
    const std::lock_guard<std::mutex> lock(mutex);
    [[maybe_unused]] auto* shared = reinterpret_cast<char*>(pyvlpre::cuda::shared_memory);
    ASAN_POISON_MEMORY_REGION(shared, kSharedBytes);
    ASAN_UNPOISON_MEMORY_REGION(shared, config.dynamicSmemBytes);

    body = &thread;
    bad_access = false;
    std::vector<unsigned> blocks(config.gridDim.x * config.gridDim.y);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), engine);
    for (size_t n = 0; n < blocks.size() && !failure; ++n) {
      blockIdx = dim3(blocks[n] % config.gridDim.x, blocks[n] / config.gridDim.x, 0);
      poison_shared_memory(config.dynamicSmemBytes);
      if (!run_block(config.blockDim.x / kWarpSize)) failure = cudaErrorLaunchFailure;
    }
    return bad_access ? cudaErrorIllegalAddress : failure;
  }
};

void (*enqueue)(cudaStream_t, void* grid);

}  // namespace

void emulated_barrier(int line) {
  current->waiting_at = line;
  current->instruction = nullptr;
  switch_context(*current, scheduler);
}

void execute_in_warp(WarpInstruction instruction, void* own_operands) {
  operands[threadIdx.x % kWarpSize] = own_operands;
  current->waiting_at = kInWarp;
  current->instruction = instruction;
  switch_context(*current, scheduler);
}

void* emulated_bad_access() {
  static uint4 nothing;
  bad_access = true;
  return &(nothing = {});
}

// The bytes arrive as late as they may.
void start_copy(void* to, const void* from) {
  current->copies.emplace_back(static_cast<uint4*>(to), __ldg(static_cast<const uint4*>(from)));
}

void finish_copies() {
  for (const auto& [to, bytes] : current->copies) *to = bytes;
  current->copies.clear();
}

cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = kSharedBytes;
  return cudaSuccess;
}

cudaError_t emulated_allowance(int shared_bytes) {
  allowed_shared_bytes = shared_bytes;
  return allowed_shared_bytes < kSharedBytes ? cudaSuccess : cudaErrorInvalidConfiguration;
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorLaunchFailure) return "threads disagree about where to meet";
  if (error == cudaErrorIllegalAddress) return "an address is the host's, or is not aligned";
  return error == cudaErrorInvalidDevice ? "invalid device ordinal" : "invalid configuration";
}

cudaError_t emulated_launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (grid.x < 1 || grid.x > INT32_MAX || grid.y < 1 || grid.y > UINT16_MAX || block.x < 1 ||
      block.x > kMostThreads || block.x % kWarpSize || grid.z * block.y * block.z != 1 ||
      config.dynamicSmemBytes > allowed_shared_bytes) {
    return cudaErrorInvalidConfiguration;
  }
  if (!enqueue) return Grid{config, std::move(thread)}.run();
  enqueue(config.stream, new Grid{config, std::move(thread)});
  return cudaSuccess;
}

// For streams.py. Once it has given its function, a launch runs only when it is handed back.
#pragma GCC visibility push(default)
extern "C" void emulated_defer_launches(void (*function)(cudaStream_t, void*)) {
  enqueue = function;
}

extern "C" const char* emulated_run(const void* grid) {
  const cudaError_t status = static_cast<const Grid*>(grid)->run();
  return status ? cudaGetErrorString(status) : nullptr;
}

extern "C" void emulated_free(void* grid) { delete static_cast<Grid*>(grid); }
#pragma GCC visibility pop
