#include "cuda/job.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <map>
#include <tuple>

#include "core/check.h"

namespace pyvlpre::cuda {
namespace {

int64_t address(const void* pointer) { return reinterpret_cast<intptr_t>(pointer); }

// See Note [Stacks].
struct Stack {
  const Item* first;
  int height = 1;
  int64_t source_stride = 0;
  std::vector<int64_t> tensor_strides = std::vector<int64_t>(first->starts.size());

  bool extend(const Item& next) {
    const Image &a = first->image, &b = next.image;
    const auto coefficients = [](const YuvMatrix& m) {
      return std::tie(m.black, m.luma, m.red_v, m.green_u, m.green_v, m.blue_u);
    };
    if (next.program != first->program || height == kTallestStack || a.is_yuv != b.is_yuv ||
        coefficients(a.matrix) != coefficients(b.matrix)) {
      return false;
    }
    if (height == 1) {
      source_stride = address(b.planes[0].origin) - address(a.planes[0].origin);
      for (size_t t = 0; t < tensor_strides.size(); ++t) {
        tensor_strides[t] = next.starts[t] - first->starts[t];
      }
    }
    bool even = true;
    for (int c = 0; c < 3; ++c) {
      const Plane &from = a.planes[c], &to = b.planes[c];
      even = even && from.x_stride == to.x_stride && from.y_stride == to.y_stride &&
             address(to.origin) - address(from.origin) == height * source_stride;
    }
    for (size_t t = 0; t < tensor_strides.size(); ++t) {
      even = even && next.starts[t] - first->starts[t] == height * tensor_strides[t];
    }
    height += even;
    return even;
  }

  int64_t if_several(int64_t stride) const { return height > 1 ? stride : 0; }
};

std::vector<Stack> stacks_of(const std::vector<Item>& items) {
  std::vector<Stack> stacks;
  for (const Item& item : items) {
    if (stacks.empty() || !stacks.back().extend(item)) stacks.push_back({&item});
  }
  return stacks;
}

Reader reader_of(const Image& image) {
  const Plane* planes = image.planes;
  const int64_t step = std::llabs(planes[0].x_stride);
  if (image.is_yuv) return step == 1 ? Reader::kYuv : Reader::kPixels;
  bool alike = true, packed = true;
  for (int c = 1; c < 3; ++c) {
    alike = alike && planes[c].x_stride == planes[0].x_stride;
    packed = packed && planes[c].y_stride == planes[0].y_stride &&
             address(planes[c].origin) == address(planes[0].origin) + c;
  }
  if (alike && step == 1) return Reader::kPlanes;
  if (alike && packed && step == 3) return Reader::kRgb;
  return alike && packed && step == 4 ? Reader::kRgbx : Reader::kPixels;
}

// Turned, if need be, so that a warp's loads run along memory.
Source source_of(const Image& image, int64_t stack_stride) {
  Source source{image, stack_stride, {}, false, false};
  Plane* planes = source.image.planes;
  if (image.height > 1 && std::llabs(planes[0].y_stride) < std::llabs(planes[0].x_stride)) {
    source.turned = true;
    std::swap(source.image.width, source.image.height);
    for (int c = 0; c < 3; ++c) std::swap(planes[c].x_stride, planes[c].y_stride);
  }
  source.reader = reader_of(source.image);
  const bool planar = source.reader == Reader::kPlanes, mirrored = planes[0].x_stride < 0;
  int64_t bits = stack_stride;
  for (int c = 0; c < (planar ? 3 : 1); ++c) {
    bits |= planes[c].y_stride | (address(planes[c].origin) + mirrored * 3 * planes[c].x_stride);
  }
  source.aligned = bits % 4 == 0;
  if (planar && !mirrored && bits % kVectorBytes == 0) source.reader = Reader::kVectors;
  return source;
}

Source kept_source(const Kept& kept, const Canvas& canvas) {
  const int64_t pitch = kept_pitch(canvas.width);
  Image image{canvas.width, canvas.height, {}, false, {}};
  for (int c = 0; c < 3; ++c) image.planes[c] = {kept.origin + c * pitch * canvas.height, 1, pitch};
  return source_of(image, kept.stack_stride);
}

Target placed(Target target, uint8_t* origin, int64_t stack_stride) {
  target.origin = origin;
  target.stack_stride = stack_stride;
  while ((address(origin) | stack_stride) % (target.run * size_of(target.element))) {
    target.run = target.run > 2 ? 2 : 1;
  }
  return target;
}

// Tasks share a launch if they have the same depth, kernel and stack height.
class Launches {
 public:
  void add(int depth, int stack_height, const CompiledStep& step, const Task& task) {
    std::vector<Launch>& wave = waves_[{depth, step.kernel, stack_height}];
    if (wave.empty() || wave.back().num_tasks == kMostTasks) {
      wave.push_back({step.kernel, 0, 0, stack_height, 0, {}});
      std::fill_n(wave.back().tasks.first_blocks, kMostTasks, INT_MAX);
    }
    Launch& launch = wave.back();
    launch.tasks.first_blocks[launch.num_tasks] = launch.num_blocks;
    launch.tasks.list[launch.num_tasks++] = task;
    launch.num_blocks += step.num_blocks;
    launch.shared_bytes = std::max(launch.shared_bytes, step.tiling.shared_bytes);
  }

  std::vector<Launch> in_order() const {
    std::vector<Launch> all;
    for (const auto& [key, wave] : waves_) all.insert(all.end(), wave.begin(), wave.end());
    return all;
  }

 private:
  std::map<std::tuple<int, Kernel, int>, std::vector<Launch>> waves_;
};

}  // namespace

std::vector<Launch> launches_for(const std::vector<Item>& items, Span scratch) {
  require(address(scratch.data) % kVectorBytes == 0, "the scratch memory is not aligned");
  Launches launches;
  int64_t used = 0;
  for (const Stack& stack : stacks_of(items)) {
    const Item& item = *stack.first;
    const auto& program = static_cast<const CompiledProgram&>(*item.program);
    require(program.has_constants(), "a program's constants have not been written");
    std::vector<Source> sources{source_of(item.image, stack.if_several(stack.source_stride))};
    for (size_t s = 0; s < program.steps().size(); ++s) {
      const Step& step = program.steps()[s];
      const CompiledStep& compiled = program.compiled(s);
      Task task = compiled.task;
      task.source = sources[step.input - kSourceImage];
      task.panels = compiled.tiling.panels[task.source.turned];
      if (step.kept) {
        const int64_t bytes = kept_bytes(step.canvas), at = used;
        used = checked_add(used, checked_mul(bytes, stack.height));
        require(used <= scratch.size, "the scratch memory is too small");
        task.kept = {scratch.data + at, bytes};
      }
      sources.push_back(step.kept ? kept_source(task.kept, step.canvas) : Source{});
      if (step.kept && step.outputs.empty()) launches.add(step.depth, stack.height, compiled, task);
      for (size_t o = 0; o < step.outputs.size(); ++o, task.kept = {}) {
        const PlacedOutput& output = step.outputs[o];
        task.target = placed(
            compiled.targets[o],
            item.starts[output.tensor] + output.layout.channels[0] * size_of(program.element()),
            stack.if_several(stack.tensor_strides[output.tensor]));
        launches.add(step.depth, stack.height, compiled, task);
      }
    }
  }
  return launches.in_order();
}

}  // namespace pyvlpre::cuda
