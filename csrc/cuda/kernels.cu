// The kernels and their launch.
#include <algorithm>
#include <stdexcept>
#include <string>

#include "core/float_taps.h"
#include "cuda/convert.cuh"
#include "cuda/load.cuh"
#include "cuda/pass.cuh"
#include "cuda/store.cuh"

namespace pyvlpre::cuda {
namespace {

// What one block does. Both rectangles are on the canvas.
struct Assignment {
  const Task& task;
  Rectangle area;
  Rectangle picture;  // the part of the area that is not padding, which may be empty
};

DEVICE Assignment assignment_in(const Tasks& tasks) {
  int number = 0;
#pragma unroll
  for (int t = 1; t < kMostTasks; ++t) number += tasks.first_blocks[t] <= int(blockIdx.x);
  const Task& task = tasks.list[number];
  const Canvas& canvas = task.canvas;
  const unsigned tile = blockIdx.x - tasks.first_blocks[number];
  const int x = tile % task.tiles_across * task.tile_width;
  const int y = tile / task.tiles_across * task.tile_height;
  const int right = min(x + task.tile_width, canvas.width);
  const int bottom = min(y + task.tile_height, canvas.height);
  const int left = max(x, canvas.left), top = max(y, canvas.top);
  return {task,
          {x, y, right - x, bottom - y},
          {left, top, max(min(right, canvas.left + task.width) - left, 0),
           max(min(bottom, canvas.top + task.height) - top, 0)}};
}

// `along_memory` tells that this is the axis along which the source is denser.
DEVICE Share share_of(const Pass& pass, unsigned first, unsigned count, bool along_memory) {
  const int first_group = first / kGroupSide, groups = (count + kGroupSide - 1) / kGroupSide;
  const int start = __ldg(&pass.windows[first_group].start);
  return {first_group,
          groups,
          {along_memory ? start & -kVectorBytes : start,
           __ldg(&pass.windows[first_group + groups - 1].end)}};
}

// See Note [Routes].
DEVICE void resample(const Task& task, Rectangle area) {
  const bool turned = task.source.turned, vertical_first = task.vertical_first;
  const Share x = share_of(task.x, area.x, area.width, !turned);
  const Share y = share_of(task.y, area.y, area.height, turned);
  const Panels& panels = task.panels;
  load_panel(task.source, turned ? y.inputs : x.inputs, turned ? x.inputs : y.inputs, panels.input);
  finish_copies();
  __syncthreads();  // the input is complete

  const Pass& pass = vertical_first ? task.y : task.x;
  const Share first = vertical_first ? y : x, second = vertical_first ? x : y;
  const int lines = second.inputs.end - second.inputs.start;
  if (turned == vertical_first) {
    run_pass<Route::kRowsToColumns>(pass, first, lines, panels.input, panels.middle);
  } else {
    run_pass<Route::kColumnsToColumns>(pass, first, lines, panels.input, panels.middle);
  }
  __syncthreads();  // the middle is complete, and the input free

  const int rows = first.groups * kGroupSide;
  if (vertical_first) {
    run_pass<Route::kRowsToRows>(task.x, second, rows, panels.middle, panels.result);
  } else {
    run_pass<Route::kRowsToColumns>(task.y, second, rows, panels.middle, panels.result);
  }
}

__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    resample_tiled(const __grid_constant__ Tasks tasks) {
  const auto [task, area, picture] = assignment_in(tasks);
  fetch_header(task.target, area, 3 * 256 * size_of(task.target.element));
  if (picture.width > 0 && picture.height > 0) resample(task, area);
  store_tile(task, area, picture);
}

// The only axis that changes is y if `vertical_first`, otherwise x.
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    resample_direct(const __grid_constant__ Tasks tasks) {
  const Assignment work = assignment_in(tasks);
  const Task& task = work.task;
  fetch_header(task.target, work.area, 3 * 256 * size_of(task.target.element));
  const Image image = image_of(task.source);
  const Pass& pass = task.vertical_first ? task.y : task.x;
  const bool along_rows = task.source.turned == task.vertical_first;
  for_each_in_block(work.picture.width, work.picture.height, [&](int column, int row) {
    const int x = work.picture.x + column, y = work.picture.y + row;
    const int left = x - task.canvas.left, top = y - task.canvas.top;
    const int64_t output = task.vertical_first ? top : left;
    const int line = task.vertical_first ? left : top, end = __ldg(&pass.windows[output].end);
    const int* weights = reinterpret_cast<const int*>(pass.weights) + output * pass.depth;
    const uint32_t half = 1 << (pass.shift - 1);
    uint32_t sums[3] = {half, half, half};
    for (int tap = __ldg(&pass.windows[output].start); tap < end; ++tap) {
      const Rgb rgb = read_pixel(image, along_rows ? tap : line, along_rows ? line : tap);
      const uint32_t weight = __ldg(weights++);
      sums[0] += weight * rgb.r, sums[1] += weight * rgb.g, sums[2] += weight * rgb.b;
    }
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      shared<uint8_t>(task.panels.result.at(x - work.area.x, y - work.area.y, c)) =
          clamp_byte(int32_t(sums[c]) >> pass.shift);
    }
  });
  store_tile(task, work.area, work.picture);
}

// One output of a float resize, from `input(place)`. The build keeps nvcc from fusing by itself.
template <typename Input>
DEVICE float weighed(const Pass& pass, int64_t output, Input input) {
  const FloatTap* taps = reinterpret_cast<const FloatTap*>(pass.weights) + output * pass.depth;
  const int count = __ldg(&pass.windows[output].end);
  float sum = 0;
#pragma unroll 1
  for (int t = 0; t < count; ++t) {
    const float value = input(__ldg(&taps[t].input)), weight = __ldg(&taps[t].weight);
    const float product = value * weight;
    sum = t == 0 ? product : t < first_fused_tap(count) ? sum + product : fmaf(value, weight, sum);
  }
  return sum;
}

// Each thread computes both passes for its own values. See Note [Float resize].
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    resample_floats(const __grid_constant__ Tasks tasks) {
  const Assignment work = assignment_in(tasks);
  const Task& task = work.task;
  const Target& target = task.target;
  fetch_header(target, work.area, sizeof(BlockHeader::table));
  finish_copies();
  __syncthreads();  // the table is complete
  const Image image = image_of(task.source);
  const bool turned = task.source.turned;
  const auto value_at = [&](int x, int y, int c) {
    const auto* values = reinterpret_cast<const float*>(block_header().table) + c * 256;
    float sum = weighed(task.y, work.area.y + y, [&](int row) {
      return weighed(task.x, work.area.x + x, [&](int column) {
        const Rgb rgb = read_pixel(image, turned ? row : column, turned ? column : row);
        return values[c == 0 ? rgb.r : c == 1 ? rgb.g : rgb.b];
      });
    });
    if (task.clamps) sum = sum > 0 ? fminf(sum, 255) : 0;
    if (task.rounds) sum = rintf(sum);
    const float* means = reinterpret_cast<const float*>(target.table) + 3 * 256;
    return (sum - __ldg(means + c)) / __ldg(means + 3 + c);
  };
  const auto store = [&](auto element) {
    using Value = decltype(element);
    store_runs<sizeof(Value), 1>(target, work.area, [&](int x, int y, int c) {
      return Value(to_bits(value_at(x, y, c), target.element));
    });
  };
  if (target.element == Element::kFloat32) return store(uint32_t{});
  if (target.element == Element::kUint8) return store(uint8_t{});
  store(uint16_t{});
}

__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    convert_planes(const __grid_constant__ Conversions all) {
  int number = 0;
#pragma unroll
  for (int n = 1; n < kMostConversions; ++n) number += all.first_blocks[n] <= int(blockIdx.x);
  const Conversion& it = all.list[number];
  const int patch = blockIdx.x - all.first_blocks[number];
  const int across = (it.width + kPatchWidth - 1) / kPatchWidth;
  const int left = patch % across * kPatchWidth, top = patch / across * kPatchHeight;
  const int width = min(kPatchWidth, it.width - left), height = min(kPatchHeight, it.height - top);
  for_each_in_block((width + 3) / 4, height,
                    [&](int column, int row) { convert_four(it, left + 4 * column, top + row); });
}

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later, unrelated call would report it again
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " +
                           cudaGetErrorString(status));
}

cudaLaunchConfig_t configured(dim3 grid, int shared_bytes, int device, void* stream) {
  check(cudaSetDevice(device), "select the device");
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(kBlockThreads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream);
  return config;
}

}  // namespace

int prepare_device(int device) {
  constexpr int kAlwaysGranted = 48 << 10, kTakenByCuda = 1 << 10;
  check(cudaSetDevice(device), "select the device");
  int all = 0;
  check(cudaDeviceGetAttribute(&all, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device),
        "describe the device");
  const int bytes = std::max(all / kResidentBlocks - kTakenByCuda, kAlwaysGranted);
  check(cudaFuncSetAttribute(resample_tiled, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "load the kernels");
  return bytes;
}

void launch(const Launch& launch, int device, void* stream) {
  const dim3 grid(launch.num_blocks, launch.stack_height);
  const cudaLaunchConfig_t config = configured(grid, launch.shared_bytes, device, stream);
  const auto kernel = launch.kernel == Kernel::kTiled    ? resample_tiled
                      : launch.kernel == Kernel::kDirect ? resample_direct
                                                         : resample_floats;
  check(cudaLaunchKernelEx(&config, kernel, launch.tasks), "launch a kernel");
}

void launch(const ConversionLaunch& launch, int device, void* stream) {
  const cudaLaunchConfig_t config = configured(dim3(launch.num_blocks), 0, device, stream);
  check(cudaLaunchKernelEx(&config, convert_planes, launch.conversions), "launch a kernel");
}

}  // namespace pyvlpre::cuda
