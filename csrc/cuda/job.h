// A ragged batch as a handful of launches. The caller owns all memory.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "cuda/program.h"

namespace pyvlpre::cuda {

// Use: allocate workspace_bytes() on the device; have describe() fill description_bytes() on the
// host; copy those to the start of the workspace; then run(), in stream order. There is one launch
// for each depth of step and kind of kernel, however many items there are.
class Job {
 public:
  // Every item's program must be a CompiledProgram, and its addresses the device's.
  explicit Job(std::vector<Item> items);

  int64_t description_bytes() const { return description_bytes_; }
  int64_t workspace_bytes() const { return description_bytes_ + scratch_bytes_; }

  void describe(Span description, Span workspace);
  // Returns the number of launches.
  int run(int device, void* stream) const;

 private:
  using WaveKey = std::pair<int, Kernel>;  // by depth first

  std::vector<Item> items_;
  std::map<const Program*, int64_t> constants_at_;
  int64_t targets_at_ = 0, tasks_at_ = 0, first_blocks_at_ = 0;
  int64_t description_bytes_ = 0, scratch_bytes_ = 0;
  std::vector<Launch> launches_;
};

}  // namespace pyvlpre::cuda
