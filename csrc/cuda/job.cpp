#include "cuda/job.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "core/check.h"

namespace pyvlpre::cuda {
namespace {

constexpr int64_t kAlignment = 16;

const CompiledProgram& program_of(const Item& item) {
  return static_cast<const CompiledProgram&>(*item.program);
}

// Turned, if need be, so that a warp's loads run along memory.
Source source_of(const Image& image) {
  Source source{image, false, 0};
  Plane* planes = source.image.planes;
  if (image.height > 1 && std::llabs(planes[0].y_stride) < std::llabs(planes[0].x_stride)) {
    source.turned = true;
    std::swap(source.image.width, source.image.height);
    for (int c = 0; c < 3; ++c) std::swap(planes[c].x_stride, planes[c].y_stride);
  }
  const int64_t step = std::llabs(planes[0].x_stride);
  bool packed = !image.is_yuv && (step == 3 || step == 4);
  for (int c = 1; c < 3; ++c) {
    packed = packed && planes[c].x_stride == planes[0].x_stride &&
             planes[c].y_stride == planes[0].y_stride && planes[c].origin == planes[0].origin + c;
  }
  if (packed) source.packed_step = static_cast<int>(step);
  return source;
}

Target target_of(uint8_t* origin, const uint8_t* table, const Layout& layout, Element element) {
  const int64_t alignment = std::min(16, kRunLength * size_of(element));
  const int64_t elements = alignment / size_of(element);
  bool wide = layout.copies == 1 && layout.x.step == 1 && layout.x.cell % kRunLength == 0 &&
              reinterpret_cast<uintptr_t>(origin) % alignment == 0;
  for (int64_t stride : {layout.x.cell_stride, layout.x.group_stride, layout.y.step,
                         layout.y.cell_stride, layout.y.group_stride, layout.channel_stride}) {
    wide = wide && stride % elements == 0;
  }
  return {origin, reinterpret_cast<const uint32_t*>(table), layout, element, wide};
}

Layout kept_layout(const Canvas& canvas) {
  const int64_t pitch = kept_pitch(canvas);
  return {{canvas.width, 1, 1, 0, 0}, {canvas.height, 1, pitch, 0, 0}, pitch * canvas.height, 1, 0};
}

Image kept_image(const uint8_t* memory, const Canvas& canvas) {
  const Layout layout = kept_layout(canvas);
  Image image{canvas.width, canvas.height, {}, false, {}};
  for (int c = 0; c < 3; ++c)
    image.planes[c] = {memory + c * layout.channel_stride, 1, layout.y.step};
  return image;
}

// Appends to an array in the description, and tells where each entry will be on the device.
template <typename T>
class ArrayWriter {
 public:
  ArrayWriter(Span description, Span workspace, int64_t at)
      : host_(description.data + at), device_(workspace.data + at) {}

  const T* next() const { return reinterpret_cast<const T*>(device_); }
  void add(const T& value) {
    std::memcpy(host_, &value, sizeof value);
    host_ += sizeof value;
    device_ += sizeof value;
  }

 private:
  uint8_t* host_;
  uint8_t* device_;
};

}  // namespace

Job::Job(std::vector<Item> items) : items_(std::move(items)) {
  const auto reserve = [this](size_t bytes) {
    return std::exchange(description_bytes_,
                         round_up<int64_t>(description_bytes_ + bytes, kAlignment));
  };
  size_t tasks = 0, targets = 0;
  for (const Item& item : items_) {
    const CompiledProgram& program = program_of(item);
    if (!constants_at_.count(&program))
      constants_at_[&program] = reserve(program.constants().size());
    for (const Step& step : program.steps()) targets += step.outputs.size() + step.kept;
    tasks += program.steps().size();
    scratch_bytes_ = checked_add(scratch_bytes_, program.scratch_bytes());
  }
  targets_at_ = reserve(targets * sizeof(Target));
  tasks_at_ = reserve(tasks * sizeof(Task));
  first_blocks_at_ = reserve(tasks * sizeof(int));
}

void Job::describe(Span description, Span workspace) {
  require(description.size >= description_bytes() && workspace.size >= workspace_bytes(),
          "the description or the workspace is too small");
  require(reinterpret_cast<uintptr_t>(workspace.data) % kAlignment == 0,
          "the workspace is not aligned");
  for (const auto& [program, at] : constants_at_) {
    const auto& constants = static_cast<const CompiledProgram*>(program)->constants();
    std::copy(constants.begin(), constants.end(), description.data + at);
  }

  std::map<WaveKey, std::vector<std::pair<Task, const CompiledStep*>>> waves;
  ArrayWriter<Target> targets(description, workspace, targets_at_);
  uint8_t* scratch = workspace.data + description_bytes_;
  for (const Item& item : items_) {
    const CompiledProgram& program = program_of(item);
    const Element element = program.element();
    const uint8_t* constants = workspace.data + constants_at_.at(&program);
    std::vector<Image> canvases(program.steps().size());
    for (size_t s = 0; s < canvases.size(); ++s) {
      const Step& step = program.steps()[s];
      const CompiledStep& compiled = program.compiled(s);
      Task task = compiled.task;
      task.source = source_of(step.input == kSourceImage ? item.image : canvases[step.input]);
      task.x.quads = reinterpret_cast<const WeightQuad*>(constants + compiled.x_quads);
      task.y.quads = reinterpret_cast<const WeightQuad*>(constants + compiled.y_quads);
      task.targets = targets.next();
      task.num_targets = static_cast<int>(compiled.tables.size());
      for (size_t o = 0; o < step.outputs.size(); ++o) {
        const Output& output = step.outputs[o];
        targets.add(target_of(item.starts[output.tensor] + output.offset * size_of(element),
                              constants + compiled.tables[o], output.layout, element));
      }
      if (step.kept) {
        const Layout layout = kept_layout(step.canvas);
        targets.add(
            target_of(scratch, constants + compiled.tables.back(), layout, Element::kUint8));
        canvases[s] = kept_image(scratch, step.canvas);
        scratch += 3 * layout.channel_stride;
      }
      waves[{step.depth, compiled.kernel}].emplace_back(task, &compiled);
    }
  }

  ArrayWriter<Task> tasks(description, workspace, tasks_at_);
  ArrayWriter<int> first_blocks(description, workspace, first_blocks_at_);
  launches_.clear();
  for (const auto& [key, wave] : waves) {
    Launch launch{key.second, tasks.next(), first_blocks.next(), static_cast<int>(wave.size()), 0,
                  0};
    for (const auto& [task, compiled] : wave) {
      require(compiled->num_blocks <= INT_MAX - launch.num_blocks,
              "the batch is too large for one launch");
      tasks.add(task);
      first_blocks.add(launch.num_blocks);
      launch.num_blocks += compiled->num_blocks;
      launch.shared_bytes = std::max(launch.shared_bytes, compiled->shared_bytes);
    }
    launches_.push_back(launch);
  }
}

int Job::run(int device, void* stream) const {
  for (const Launch& it : launches_) launch(it, device, stream);
  return static_cast<int>(launches_.size());
}

}  // namespace pyvlpre::cuda
