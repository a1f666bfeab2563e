// The kernels and their launch.
//
// Note [Turning passes]
// A pass filters along the rows of a panel, where one word holds four neighbouring taps for the dot
// product instructions, and writes its result turned, so that the other axis lies along the rows
// for the next pass. To run the vertical pass first, the source is loaded turned.
#include <stdexcept>
#include <string>

#include "cuda/load.cuh"
#include "cuda/store.cuh"

namespace pyvlpre::cuda {
namespace {

DEVICE Window window_of(const Pass& pass, int first, int count) {
  if (count == 0 || pass.num_quads == 0) return {};
  const int start = __ldg(&pass.quads[first].start);
  return {start, (__ldg(&pass.quads[first + count - 1].start) - start) / 4 + pass.num_quads};
}

DEVICE Assignment find_assignment(const Task* tasks, const int* first_blocks, int num_tasks) {
  int low = 0;
  for (int high = num_tasks; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (__ldg(first_blocks + middle) <= int(blockIdx.x)) {
      low = middle;
    } else {
      high = middle;
    }
  }
  const Task& task = tasks[low];
  const Canvas& canvas = task.canvas;
  const unsigned tile = blockIdx.x - __ldg(first_blocks + low);
  const int x = tile % task.tiles_across * task.tile_width;
  const int y = tile / task.tiles_across * task.tile_height;
  const Rectangle area{x, y, min(task.tile_width, canvas.width - x),
                       min(task.tile_height, canvas.height - y)};
  const int left = max(x - canvas.left, 0), right = min(x + area.width - canvas.left, task.width);
  const int top = max(y - canvas.top, 0), bottom = min(y + area.height - canvas.top, task.height);
  const Rectangle outputs{left, top, max(right - left, 0), max(bottom - top, 0)};
  return {&task, area, outputs, window_of(task.x, left, outputs.width),
          window_of(task.y, top, outputs.height)};
}

DEVICE const Assignment& this_blocks_assignment(const Task* tasks, const int* first_blocks,
                                                int num_tasks) {
  if (threadIdx.x == 0) block_header().assignment = find_assignment(tasks, first_blocks, num_tasks);
  __syncthreads();  // the assignment is complete
  return block_header().assignment;
}

// The result panel, with its rows along x, or if `turned` along y.
DEVICE Tile result_tile(const Assignment& work, bool turned) {
  const Canvas& canvas = work.task->canvas;
  return {{work.outputs.x + canvas.left - work.area.x, work.outputs.y + canvas.top - work.area.y,
           work.outputs.width, work.outputs.height},
          {0, work.task->result_pitch},
          turned,
          uint32_t(canvas.fill[0] | canvas.fill[1] << 8 | canvas.fill[2] << 16)};
}

DEVICE WeightQuad load_quad(const WeightQuad* at) {
  const uint4 words = __ldg(reinterpret_cast<const uint4*>(at));
  return {words.x, words.y, words.z, int32_t(words.w)};
}

// One weighted sum. Partial sums may wrap; the whole fits. See Note [Resampling].
struct Sum {
  uint32_t low, high;

  DEVICE void reset(int shift) { low = 1u << (shift - 1), high = 0; }
  DEVICE void add(const WeightQuad& quad, uint32_t bytes) {
    low = dot_high_two(quad.low23, bytes, dot_low_two(quad.low01, bytes, low));
    high = dot_four(quad.high, bytes, high);
  }
  DEVICE int shifted(int shift) const { return int32_t(low + (high << 16)) >> shift; }
};

// Filters 4 * row_quads rows. A thread makes one output for four rows and three channels, so each
// quad of weights is loaded once for twelve sums. See Note [Turning passes].
DEVICE void turning_pass(const Assignment& work, bool vertical, int row_quads, Panel from,
                         Panel to) {
  const Pass pass = vertical ? work.task->y : work.task->x;
  const WeightQuad* const first = pass.quads + (vertical ? work.outputs.y : work.outputs.x);
  const int start = vertical ? work.y.start : work.x.start;
  for_each_in_block(
      vertical ? work.outputs.height : work.outputs.width, row_quads, [&](int i, int row_quad) {
        const WeightQuad* weights = first + i;
        WeightQuad quad = load_quad(weights);
        Square* square = &from.at((quad.start - start) >> 2, row_quad);
        Sum sums[3][4];
#pragma unroll
        for (int k = 0; k < 12; ++k) sums[k / 4][k % 4].reset(pass.shift);
#pragma unroll 1
        for (int remaining = pass.num_quads;;) {
#pragma unroll
          for (int c = 0; c < 3; ++c) {
            const uint4 rows = all_rows(*square, c);
            sums[c][0].add(quad, rows.x);
            sums[c][1].add(quad, rows.y);
            sums[c][2].add(quad, rows.z);
            sums[c][3].add(quad, rows.w);
          }
          if (--remaining == 0) break;
          ++square;
          quad = load_quad(weights += pass.out_size);
        }
#pragma unroll
        for (int c = 0; c < 3; ++c) {
          const int values[4] = {sums[c][0].shifted(pass.shift), sums[c][1].shifted(pass.shift),
                                 sums[c][2].shifted(pass.shift), sums[c][3].shifted(pass.shift)};
          to.at(row_quad, i >> 2).rows[c][i & 3] = pack_clamped(values);
        }
      });
}

__global__ void __launch_bounds__(kBlockThreads, 3)
    resample_tiled(const Task* tasks, const int* first_blocks, int num_tasks) {
  const Assignment& work = this_blocks_assignment(tasks, first_blocks, num_tasks);
  const Task& task = *work.task;
  const bool vertical_first = task.vertical_first;
  if (work.outputs.width > 0 && work.outputs.height > 0) {  // the same for the whole block
    const bool turned = task.source.turned;
    load_panel(task.source, turned ? work.y : work.x, turned ? work.x : work.y,
               turned != vertical_first, {0, task.input_pitch});
    __syncthreads();  // the input is complete
    const Panel middle{task.middle_offset, task.middle_pitch};
    turning_pass(work, vertical_first, (vertical_first ? work.x : work.y).quads,
                 {0, task.input_pitch}, middle);
    __syncthreads();  // the middle is complete, and the input free
    const int middle_rows = vertical_first ? work.outputs.height : work.outputs.width;
    turning_pass(work, !vertical_first, (middle_rows + 3) / 4, middle, {0, task.result_pitch});
  }
  store_tile(task, work.area, result_tile(work, vertical_first), block_header());
}

// The only axis that changes is y if `vertical_first`, otherwise x.
__global__ void __launch_bounds__(kBlockThreads, 2)
    resample_direct(const Task* tasks, const int* first_blocks, int num_tasks) {
  const Assignment& work = this_blocks_assignment(tasks, first_blocks, num_tasks);
  const Task& task = *work.task;
  const Image& image = task.source.image;
  const Pass& pass = task.vertical_first ? task.y : task.x;
  const bool along_rows = task.source.turned == task.vertical_first;
  const int last = (along_rows ? image.width : image.height) - 1;
  const Tile tile = result_tile(work, false);
  const Rectangle outputs = work.outputs;
  for_each_in_block(outputs.width, outputs.height, [&](int x, int y) {
    const int i = task.vertical_first ? outputs.y + y : outputs.x + x;
    const int line = task.vertical_first ? outputs.x + x : outputs.y + y;
    Sum sums[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) sums[c].reset(pass.shift);
#pragma unroll 1
    for (int q = 0; q < pass.num_quads; ++q) {
      const WeightQuad quad = load_quad(pass.quads + int64_t{q} * pass.out_size + i);
      uint32_t pixels[4];
#pragma unroll
      for (int t = 0; t < 4; ++t) {
        const int tap = min(quad.start + 4 * q + t, last);
        const Rgb rgb = read_pixel(image, along_rows ? tap : line, along_rows ? line : tap);
        pixels[t] = rgb.r | rgb.g << 8 | rgb.b << 16;
      }
      transpose(pixels);
#pragma unroll
      for (int c = 0; c < 3; ++c) sums[c].add(quad, pixels[c]);
    }
#pragma unroll
    for (int c = 0; c < 3; ++c) tile.panel.byte(x, y, c) = clamp_byte(sums[c].shifted(pass.shift));
  });
  store_tile(task, work.area, tile, block_header());
}

// See Note [Float shrink].
__global__ void __launch_bounds__(kBlockThreads, 2)
    shrink(const Task* tasks, const int* first_blocks, int num_tasks) {
  const Assignment& work = this_blocks_assignment(tasks, first_blocks, num_tasks);
  const Task& task = *work.task;
  BlockHeader& header = block_header();
  for_each_target(task, work.area, header, [&](const Target& target) {
    store_values(target, work.area, header, [&](int x, int y, int c) {
      const auto* values = reinterpret_cast<const float*>(header.table + c * 256);
      const Plane& plane = task.source.image.planes[c];
      return to_bits(task.shrink.at(plane, values, work.area.x + x, work.area.y + y),
                     target.element);
    });
  });
}

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later, unrelated call would report it again
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " +
                           cudaGetErrorString(status));
}

}  // namespace

void launch(const Launch& launch, int device, void* stream) {
  check(cudaSetDevice(device), "select the device");
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(launch.num_blocks);
  config.blockDim = dim3(kBlockThreads);
  config.dynamicSmemBytes = launch.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream);
  const auto kernel = launch.kernel == Kernel::kTiled    ? resample_tiled
                      : launch.kernel == Kernel::kDirect ? resample_direct
                                                         : shrink;
  check(cudaLaunchKernelEx(&config, kernel, launch.tasks, launch.first_blocks, launch.num_tasks),
        "launch a kernel");
}

}  // namespace pyvlpre::cuda
