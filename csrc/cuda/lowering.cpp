#include "cuda/lowering.h"

#include <algorithm>

#include "cuda/tiling.h"

namespace pyvlpre::cuda {
namespace {

// expand(stage, step, before) may change a stage, if it also adds stages that go before it.
template <typename Expand>
void rewrite(Program& program, std::vector<Stage>& stages, Expand expand) {
  std::vector<Stage> rewritten;
  std::vector<int> renumbered;
  for (size_t s = 0; s < stages.size(); ++s) {
    Stage& stage = stages[s];
    if (stage.input != kSourceImage) stage.input = renumbered[stage.input];
    expand(stage, program.steps()[s], rewritten);
    renumbered.push_back(static_cast<int>(rewritten.size()));
    rewritten.push_back(std::move(stage));
  }
  if (rewritten.size() > stages.size()) {
    program = Program(program.width(), program.height(), program.element(), rewritten);
  }
  stages = std::move(rewritten);
}

void separate_windows(Stage& stage, const Step& step, std::vector<Stage>& before) {
  stage.outputs.clear();
  std::vector<Output> whole;
  for (const PlacedOutput& window : step.outputs) {
    if (window.width == stage.canvas.width && window.height == stage.canvas.height) {
      whole.push_back(window);
      continue;
    }
    Stage& own = before.emplace_back(stage);
    own.canvas.width = window.width;
    own.canvas.height = window.height;
    own.canvas.left -= window.left;
    own.canvas.top -= window.top;
    Output& output = own.outputs.emplace_back(window);
    output.left = output.top = 0;
  }
  stage.outputs = std::move(whole);
}

// Each of the two leaves one axis wholly alone, so the first also crops its own.
void separate_passes(Stage& second, const Step& step, std::vector<Stage>& before) {
  const Box from = second.region.value_or(Box{0, 0, step.in_width, step.in_height});
  Stage& first = before.emplace_back(second);
  first.outputs.clear();
  second.input = static_cast<int>(before.size()) - 1;
  if (step.vertical_first) {
    first.region = {0, from.top, step.in_width, from.height};
    first.width = step.in_width;
    first.across = second.down = std::nullopt;
    first.canvas = {step.in_width, step.height, 0, std::min(second.canvas.top, 0), {}};
    second.region = {from.left, 0, from.width, step.height};
    second.height = step.height;
    second.canvas.top = step.canvas.top;
  } else {
    first.region = {from.left, 0, from.width, step.in_height};
    first.height = step.in_height;
    first.down = second.across = std::nullopt;
    first.canvas = {step.width, step.in_height, std::min(second.canvas.left, 0), 0, {}};
    second.region = {0, from.top, step.width, from.height};
    second.width = step.width;
    second.canvas.left = step.canvas.left;
  }
}

}  // namespace

Program lowered(int width, int height, Element element, std::vector<Stage> stages,
                int shared_bytes) {
  Program program(width, height, element, stages);
  rewrite(program, stages, separate_windows);
  rewrite(program, stages, [&](Stage& stage, const Step& step, std::vector<Stage>& before) {
    const bool is_used = step.kept || !step.outputs.empty();
    if (is_used && step.x_taps && step.y_taps && !Axes(step).tiling(shared_bytes)) {
      separate_passes(stage, step, before);
    }
  });
  return program;
}

}  // namespace pyvlpre::cuda
