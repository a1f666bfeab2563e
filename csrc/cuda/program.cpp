#include "cuda/program.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <utility>

#include "core/check.h"
#include "cuda/lowering.h"

namespace pyvlpre::cuda {
namespace {

CompiledStep compile(const Step& step, int shared_bytes) {
  CompiledStep compiled{Kernel::kFloats, plain_tiling(), 0, {}, {}};
  Task& task = compiled.task;
  if (step.floats) {
    task.clamps = step.floats->finish.clamps;
    task.rounds = step.floats->finish.rounds;
  } else if (step.width == 0) {
    compiled.kernel = Kernel::kDirect;  // with no pixel to compute, it only pads
  } else {
    const Axes axes(step);
    const std::optional<Tiling> best = axes.tiling(shared_bytes);
    compiled.kernel = best ? Kernel::kTiled : Kernel::kDirect;
    compiled.tiling = best.value_or(compiled.tiling);
    task.vertical_first = axes.vertical_first;
  }
  task.width = step.width;
  task.height = step.height;
  task.canvas = step.canvas;
  task.tile_width = compiled.tiling.width;
  task.tile_height = compiled.tiling.height;
  task.tiles_across = ceil_div(step.canvas.width, task.tile_width);
  const int64_t blocks =
      int64_t{task.tiles_across} * ceil_div(step.canvas.height, task.tile_height);
  require(blocks <= INT_MAX / kMostTasks, "the canvas is too large for one launch");
  compiled.num_blocks = static_cast<int>(blocks);
  return compiled;
}

// Lays constants end to end, and tells where each will be on the device. Without memory, it only
// counts their bytes.
class ConstantWriter {
 public:
  ConstantWriter(uint8_t* host, const uint8_t* device) : host_(host), device_(device) {}

  int64_t bytes() const { return bytes_; }

  template <typename T, typename Write>
  const T* add(size_t count, Write write) {
    const int64_t at = bytes_;
    bytes_ += round_up<int64_t>(count * sizeof(T), kVectorBytes);
    if (!host_) return nullptr;
    std::memset(host_ + at, 0, bytes_ - at);
    write(reinterpret_cast<T*>(host_ + at));
    return reinterpret_cast<const T*>(device_ + at);
  }

  template <typename T>
  const T* copy(const T* values, size_t count) {
    return add<T>(count, [&](T* to) { std::copy_n(values, count, to); });
  }

 private:
  uint8_t* host_;
  const uint8_t* device_;
  int64_t bytes_ = 0;
};

Pass tiled_pass(const Axis& axis, bool as_right_factor, ConstantWriter& out) {
  return {
      out.copy(axis.windows().data(), axis.windows().size()),
      out.add<uint8_t>(axis.packed_bytes(), [&](uint8_t* to) { axis.pack(as_right_factor, to); }),
      axis.steps(), axis.taps().shift};
}

Pass direct_pass(const Taps& taps, ConstantWriter& out) {
  const auto write_windows = [&](Window* to) {
    for (int i = 0; i < taps.out_size; ++i) to[i] = {taps.first[i], taps.end(i)};
  };
  return {out.add<Window>(taps.out_size, write_windows),
          reinterpret_cast<const uint8_t*>(out.copy(taps.weights.data(), taps.weights.size())),
          taps.max_count, taps.shift};
}

Pass float_pass(const FloatTaps& taps, ConstantWriter& out) {
  const auto write_windows = [&](Window* to) {
    for (int i = 0; i < taps.out_size; ++i) to[i] = {0, taps.count[i]};
  };
  const auto write_taps = [&](FloatTap* to) {
    for (const FloatTap& tap : taps.taps) *to++ = {taps.inputs[tap.input], tap.weight};
  };
  return {out.add<Window>(taps.out_size, write_windows),
          reinterpret_cast<const uint8_t*>(out.add<FloatTap>(taps.taps.size(), write_taps)),
          taps.max_count, 0};
}

const int64_t* offsets_of(const Digits& axis, int length, int size, ConstantWriter& out) {
  const Digit run = axis.front();
  return out.add<int64_t>(length, [&](int64_t* to) {
    for (int i = 0; i < length; ++i) {
      to[i] = i % run.count ? to[i - 1] + run.stride * size : offset_of(axis, i) * size;
    }
  });
}

// The longest run of values that is contiguous and aligned wherever it starts.
int run_of(const Layout& layout, int size) {
  if (layout.x.front().stride != 1) return 1;
  int64_t strides = layout.x.front().count | layout.copies.stride;
  for (size_t d = 1; d < layout.x.size(); ++d) strides |= layout.x[d].stride;
  for (const Digit& digit : layout.y) strides |= digit.count > 1 ? digit.stride : 0;
  for (const int64_t channel : layout.channels) strides |= channel - layout.channels[0];
  return strides % longest_run(size) == 0 ? longest_run(size) : strides % 2 == 0 ? 2 : 1;
}

Target target_of(const Step& step, const PlacedOutput& output, Element element, int tile_width,
                 ConstantWriter& out) {
  const Layout& layout = output.layout;
  const int size = size_of(element);
  Target target{};
  if (step.floats) {
    const auto write = [&](float* to) {
      for (const auto& channel : output.table.values) to = std::copy_n(channel.begin(), 256, to);
      std::copy_n(step.floats->finish.spread, 3, std::copy_n(step.floats->finish.mean, 3, to));
    };
    target.table = reinterpret_cast<const uint8_t*>(out.add<float>(3 * 256 + 6, write));
  } else {
    target.table = out.add<uint8_t>(3 * 256 * size, [&](uint8_t* to) {
      for (const auto& channel : output.bits) {
        for (uint32_t bits : channel) std::memcpy(std::exchange(to, to + size), &bits, size);
      }
    });
  }
  target.x_offsets = offsets_of(layout.x, step.canvas.width, size, out);
  target.y_offsets = offsets_of(layout.y, step.canvas.height, size, out);
  target.green_offset = (layout.channels[1] - layout.channels[0]) * size;
  target.blue_offset = (layout.channels[2] - layout.channels[0]) * size;
  target.copy_stride = layout.copies.stride * size;
  target.copies = layout.copies.count;
  target.element = element;
  target.run = run_of(layout, size);
  const Digit cell = layout.x.front();
  const bool rows_adjoin = layout.y.front().stride == cell.count * cell.stride;
  target.strip = rows_adjoin && 2 * cell.count <= tile_width ? cell.count : 0;
  return target;
}

void add_constants(const Step& step, Element element, CompiledStep& compiled, ConstantWriter& out) {
  if (!step.kept && step.outputs.empty()) return;  // it is never launched
  Task& task = compiled.task;
  if (compiled.kernel == Kernel::kTiled) {
    const Axes axes(step);
    task.x = tiled_pass(axes.x, task.vertical_first, out);
    task.y = tiled_pass(axes.y, false, out);
  } else if (step.floats) {
    task.x = float_pass(step.floats->x, out);
    task.y = float_pass(step.floats->y, out);
  } else if (step.width > 0) {
    task.x = task.y = direct_pass(task.vertical_first ? *step.y_taps : step.x_taps.value(), out);
  }
  compiled.targets.clear();
  for (const PlacedOutput& output : step.outputs) {
    compiled.targets.push_back(target_of(step, output, element, task.tile_width, out));
  }
}

}  // namespace

CompiledProgram::CompiledProgram(int width, int height, Element element,
                                 const std::vector<Stage>& stages, int shared_bytes)
    : Program(lowered(width, height, element, stages, shared_bytes)) {
  require(element != Element::kRgbx, "only the CPU writes whole pixels");
  ConstantWriter counter(nullptr, nullptr);
  for (const Step& step : steps()) {
    add_constants(step, element, compiled_.emplace_back(compile(step, shared_bytes)), counter);
    if (step.kept) scratch_bytes_ += kept_bytes(step.canvas);
  }
  constant_bytes_ = counter.bytes();
}

void CompiledProgram::write_constants(Span host, Span device) {
  for (Span memory : {host, device}) {
    require(memory.size >= constant_bytes_ &&
                reinterpret_cast<uintptr_t>(memory.data) % kVectorBytes == 0,
            "the memory for constants is too small, or not aligned");
  }
  ConstantWriter writer(host.data, device.data);
  for (size_t s = 0; s < compiled_.size(); ++s) {
    add_constants(steps()[s], element(), compiled_[s], writer);
  }
  has_constants_ = true;
}

}  // namespace pyvlpre::cuda
