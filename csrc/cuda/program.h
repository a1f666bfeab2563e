// A program in the form that the kernels execute: tile sizes chosen, weights packed.
#pragma once

#include <vector>

#include "core/job.h"
#include "cuda/tiling.h"

namespace pyvlpre::cuda {

struct CompiledStep {
  Kernel kernel;
  Tiling tiling;
  int num_blocks;
  Task task;                    // without its source, panels, target and kept canvas
  std::vector<Target> targets;  // for each output, without its origin
};

// Its steps need not match the stages that were given; see lowering.h.
class CompiledProgram : public Program {
 public:
  // `shared_bytes` comes from prepare_device().
  CompiledProgram(int width, int height, Element element, const std::vector<Stage>& stages,
                  int shared_bytes);

  // Weights, tables and offsets, which stay on the device for as long as the program is used.
  int64_t constant_bytes() const { return constant_bytes_; }
  // Writes them on the host, as they must be once the caller has copied them to `device`.
  void write_constants(Span host, Span device);

  bool has_constants() const { return has_constants_; }
  const CompiledStep& compiled(size_t step) const { return compiled_[step]; }
  // Device memory for the canvases that one picture keeps.
  int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  std::vector<CompiledStep> compiled_;
  int64_t constant_bytes_ = 0, scratch_bytes_ = 0;
  bool has_constants_ = false;
};

inline int64_t kept_bytes(const Canvas& canvas) {
  return 3 * kept_pitch(canvas.width) * canvas.height;
}

}  // namespace pyvlpre::cuda
