// Working memory for one task.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace pyvlpre::cpu {

// Hands out uninitialised blocks aligned to a cache line. A thread's blocks pass to its next task,
// which saves their page faults; unusually large ones go back to the system.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  ~Scratch() {
    for (Block& block : blocks_) {
      if (block.lines > kKeptLines) block = {};
    }
  }

  uint8_t* take(size_t bytes) {
    if (taken_ == blocks_.size()) blocks_.emplace_back();
    Block& block = blocks_[taken_++];
    const size_t lines = bytes / sizeof(Line) + 1;
    if (block.lines < lines) block = {std::unique_ptr<Line[]>(new Line[lines]), lines};
    return reinterpret_cast<uint8_t*>(block.memory.get());
  }

 private:
  struct alignas(64) Line {
    uint8_t bytes[64];
  };
  struct Block {
    std::unique_ptr<Line[]> memory;
    size_t lines = 0;
  };

#ifdef __SANITIZE_ADDRESS__
  static constexpr size_t kKeptLines = 0;  // a roomy old block would hide an overrun
#else
  static constexpr size_t kKeptLines = (size_t{2} << 20) / sizeof(Line);
#endif

  static std::vector<Block>& this_threads_blocks() {
    static thread_local std::vector<Block> blocks;
    return blocks;
  }

  std::vector<Block>& blocks_ = this_threads_blocks();
  size_t taken_ = 0;
};

}  // namespace pyvlpre::cpu
