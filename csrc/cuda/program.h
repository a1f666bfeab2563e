// A program in the form that the kernels execute: tile sizes chosen, weights packed.
#pragma once

#include <vector>

#include "core/job.h"
#include "cuda/tasks.h"

namespace pyvlpre::cuda {

struct CompiledStep {
  Kernel kernel;
  Task task;  // without its pointers, source and targets
  int num_blocks;
  int shared_bytes;
  // Offsets in the program's constants.
  size_t x_quads, y_quads;
  std::vector<size_t> tables;  // for each output, and then for the kept canvas
};

// A stage whose windows are too long to run both passes in shared memory becomes two steps, one for
// each pass, so the steps need not match the stages that were given.
class CompiledProgram : public Program {
 public:
  CompiledProgram(int width, int height, Element element, const std::vector<Stage>& stages);

  const CompiledStep& compiled(size_t step) const { return compiled_[step]; }
  // Weights and tables, to be copied to a device address that is a multiple of 16.
  const std::vector<uint8_t>& constants() const { return constants_; }
  // Device memory for the canvases that one item keeps.
  int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  CompiledStep compile(const Step& step);
  size_t add_constant(const void* data, size_t bytes);

  std::vector<CompiledStep> compiled_;
  std::vector<uint8_t> constants_;
  int64_t scratch_bytes_ = 0;
};

// A kept canvas is three planes, whose rows are this many bytes apart.
int64_t kept_pitch(const Canvas& canvas);

}  // namespace pyvlpre::cuda
