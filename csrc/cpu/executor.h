// Runs a ragged batch on the thread pool.
#pragma once

#include <vector>

#include "core/job.h"
#include "cpu/band.h"

namespace pyvlpre::cpu {

// A program together with its steps in the kernels' form.
class CompiledProgram : public Program {
 public:
  CompiledProgram(int width, int height, Element element, const std::vector<Stage>& stages);
  CompiledProgram(const CompiledProgram&) = delete;  // compiled steps point into the steps
  CompiledProgram& operator=(const CompiledProgram&) = delete;

  const CompiledStep& compiled(size_t step) const { return compiled_[step]; }

 private:
  std::vector<CompiledStep> compiled_;
};

// Faulting large memory in 4 kB at a time costs more than computing what goes into it.
void advise_huge_pages(Span memory);

// Every item's program must be a CompiledProgram. Returns how many tasks the threads could share
// at each step.
std::vector<size_t> execute(const std::vector<Item>& items, const Kernels& kernels, int threads);

}  // namespace pyvlpre::cpu
