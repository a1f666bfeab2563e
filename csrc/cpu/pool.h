// The process-wide thread pool.
#pragma once

#include <cstddef>
#include <functional>

namespace pyvlpre::cpu {

// Runs task(0) .. task(count - 1) and rethrows the first exception. The caller takes part. However
// many threads call at once, no more than `threads` of them and of the pool's own run tasks at any
// moment. A forked child starts a pool of its own. A task must not call parallel_for.
void parallel_for(size_t count, int threads, const std::function<void(size_t)>& task);
using ParallelFor = decltype(&parallel_for);

}  // namespace pyvlpre::cpu
