// The size of a step's tiles, and where their panels lie in shared memory.
#pragma once

#include <optional>

#include "core/job.h"
#include "cuda/weights.h"

namespace pyvlpre::cuda {

struct Tiling {
  int width, height;
  Panels panels[2];  // by whether the source is turned
  int shared_bytes;
  double cost;  // of the whole canvas, in instructions of a warp
};

// The cheapest that takes no more than `shared_bytes`, if any does.
std::optional<Tiling> best_tiling(const Axis& x, const Axis& y, bool vertical_first,
                                  int shared_bytes);

// Both axes of a step that has a picture.
struct Axes {
  Axis x, y;
  bool vertical_first;  // an axis that keeps its length comes last, when there is less to copy

  explicit Axes(const Step& step)
      : x(step.x_taps, step.width, step.canvas.left, step.canvas.width),
        y(step.y_taps, step.height, step.canvas.top, step.canvas.height),
        vertical_first(step.y_taps && (step.vertical_first || !step.x_taps)) {}

  std::optional<Tiling> tiling(int shared_bytes) const {
    return best_tiling(x, y, vertical_first, shared_bytes);
  }
};

// For the kernels that make one pixel in each thread, and hold only the result.
Tiling plain_tiling();

}  // namespace pyvlpre::cuda
