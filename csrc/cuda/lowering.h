// Stages, rewritten into those that the kernels can run.
#pragma once

#include <vector>

#include "core/job.h"

namespace pyvlpre::cuda {

// The kernels write whole canvases, so a smaller window gets a stage of its own, cropped to it. And
// a stage whose taps are too long to run both passes in shared memory becomes one for each pass.
Program lowered(int width, int height, Element element, std::vector<Stage> stages,
                int shared_bytes);

}  // namespace pyvlpre::cuda
