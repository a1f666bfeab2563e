// Runs a ragged batch on the thread pool.
#pragma once

#include <optional>
#include <vector>

#include "core/job.h"
#include "cpu/kernels.h"

namespace pyvlpre::cpu {

// A program together with its weights in the kernels' form.
class CompiledProgram : public Program {
 public:
  struct StepWeights {
    std::optional<Weights> horizontal;
    std::optional<Weights> vertical;
  };

  CompiledProgram(int width, int height, int element_size, const std::vector<Stage>& stages);
  CompiledProgram(const CompiledProgram&) = delete;  // weights point into the steps
  CompiledProgram& operator=(const CompiledProgram&) = delete;

  const StepWeights& weights(size_t step) const { return weights_[step]; }

 private:
  std::vector<StepWeights> weights_;
};

// Every item's program must be a CompiledProgram.
void execute(const std::vector<Item>& items, const Kernels& kernels, int threads);

// Asks for huge pages under memory that is about to be written for the first time. Faulting a large
// tensor in 4 kB at a time costs more than computing it.
void advise_huge_pages(Span memory);

}  // namespace pyvlpre::cpu
