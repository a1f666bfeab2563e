#include "cuda/program.h"

#include <algorithm>
#include <climits>
#include <numeric>

#include "core/check.h"

namespace pyvlpre::cuda {
namespace {

// Reading the source more often than this costs more than a second step through global memory.
constexpr double kMostRereading = 2.5;

Taps identity_taps(int size) {
  Taps taps{size,
            size,
            1,
            1,
            std::vector<int32_t>(size),
            std::vector<int32_t>(size, 1),
            std::vector<int32_t>(size, 2)};
  std::iota(taps.first.begin(), taps.first.end(), 0);
  return taps;
}

// One axis of a step, in quads of inputs.
class Axis {
 public:
  Axis(const std::optional<Taps>& taps, int size)
      : identity_(taps ? Taps{} : identity_taps(size)), taps_(taps ? *taps : identity_) {
    for (int i = 0; i < size; ++i) {
      num_quads_ = std::max(num_quads_, ceil_div(taps_.end(i) - start(i), 4));
    }
  }

  Pass pass() const { return {nullptr, taps_.out_size, num_quads_, taps_.shift}; }

  struct Cut {
    int tile;       // canvas pixels to a tile
    int outputs;    // the most that a tile has
    int quads;      // the most that a tile reads
    double reread;  // all tiles' quads, against the input's
  };

  // With the picture `offset` pixels into the canvas.
  Cut cut(int tile, int offset) const {
    Cut result{tile, std::min(tile, taps_.out_size), 0, 0};
    for (int first = 0; first < taps_.out_size;) {
      const int end = std::min((first + offset) / tile * tile + tile - offset, taps_.out_size);
      const int quads = (start(end - 1) - start(first)) / 4 + num_quads_;
      result.quads = std::max(result.quads, quads);
      result.reread += std::min(1.0, 4.0 * quads / taps_.in_size);
      first = end;
    }
    return result;
  }

  std::vector<WeightQuad> packed() const {
    std::vector<WeightQuad> quads(static_cast<size_t>(num_quads_) * taps_.out_size);
    for (int i = 0; i < taps_.out_size; ++i) {
      const auto quad = [&](size_t q) -> WeightQuad& { return quads[q * taps_.out_size + i]; };
      for (int q = 0; q < num_quads_; ++q) quad(q).start = start(i);
      for (int t = 0; t < taps_.count[i]; ++t) {
        const int position = taps_.first[i] + t - start(i), lane = position % 4;
        const Limbs limbs = split_weight(taps_.weight(i)[t]);
        WeightQuad& it = quad(position / 4);
        (lane < 2 ? it.low01 : it.low23) |= uint32_t{uint16_t(limbs.low)} << 16 * (lane % 2);
        it.high |= uint32_t{uint8_t(limbs.high)} << 8 * lane;
      }
    }
    return quads;
  }

 private:
  int start(int i) const { return taps_.first[i] & ~3; }

  const Taps identity_;
  const Taps& taps_;
  int num_quads_ = 0;
};

struct Tiling {
  int width, height;
  int input_pitch, middle_pitch, result_pitch;
  int middle_offset;
  int64_t bytes;
  double reread;
};

// See Note [Turning passes] for the shapes of the panels.
std::optional<Tiling> tiling_of(const Axis::Cut& x, const Axis::Cut& y, bool vertical_first) {
  const Axis::Cut &first = vertical_first ? y : x, &second = vertical_first ? x : y;
  const int first_quads = ceil_div(first.outputs, 4), second_quads = ceil_div(second.outputs, 4);
  Tiling tiling{x.tile, y.tile, first.quads | 1,    second.quads | 1, first_quads | 1,
                0,      0,      x.reread * y.reread};
  const int64_t offset = std::max(int64_t{tiling.input_pitch} * second.quads,
                                  int64_t{tiling.result_pitch} * second_quads);
  tiling.bytes = (offset + int64_t{tiling.middle_pitch} * first_quads) * sizeof(Square);
  if (tiling.bytes > kTileBytes) return {};
  tiling.middle_offset = static_cast<int>(offset);
  return tiling;
}

// The tile that fits with the least rereading and the fewest blocks. A tie goes to the wider one,
// whose stores are longer.
std::optional<Tiling> best_tiling(const Step& step, const Axis& x, const Axis& y) {
  constexpr int kSides[] = {128, 96, 64, 48, 32, 24, 16, 8};
  static_assert(kSides[0] == kMaxTileSide);
  constexpr double kBlockCost = 1500;  // in pixels read
  std::vector<Axis::Cut> downs;
  for (int height : kSides) downs.push_back(y.cut(height, step.canvas.top));
  std::optional<Tiling> best;
  double least = 0;
  for (int width : kSides) {
    const Axis::Cut across = x.cut(width, step.canvas.left);
    for (const Axis::Cut& down : downs) {
      const std::optional<Tiling> tiling = tiling_of(across, down, step.vertical_first);
      if (!tiling) continue;
      const double blocks =
          1.0 * ceil_div(step.canvas.width, width) * ceil_div(step.canvas.height, down.tile);
      const double cost = tiling->reread * step.in_width * step.in_height + kBlockCost * blocks;
      if (!best || cost < least) best = tiling, least = cost;
    }
  }
  return best;
}

bool needs_two_steps(const Step& step) {
  if (!step.x_taps || !step.y_taps) return false;
  const auto tiling = best_tiling(step, {step.x_taps, step.width}, {step.y_taps, step.height});
  const bool shrinks = step.in_width > step.width || step.in_height > step.height;
  return !tiling || (shrinks && tiling->reread > kMostRereading);
}

Program with_long_stages_split(Program program) {
  std::vector<Stage> stages;
  std::vector<int> renumbered;
  for (const Step& step : program.steps()) {
    Stage stage = step;
    if (stage.input != kSourceImage) stage.input = renumbered[stage.input];
    if (needs_two_steps(step)) {
      Stage& first = stages.emplace_back(stage);
      (step.vertical_first ? first.width : first.height) =
          step.vertical_first ? step.in_width : step.in_height;
      first.canvas = {first.width, first.height, 0, 0, {}};
      first.outputs.clear();
      stage.input = static_cast<int>(stages.size()) - 1;
    }
    renumbered.push_back(static_cast<int>(stages.size()));
    stages.push_back(stage);
  }
  if (stages.size() == program.steps().size()) return program;
  return Program(program.width(), program.height(), program.element(), stages);
}

}  // namespace

int64_t kept_pitch(const Canvas& canvas) { return round_up(canvas.width, 16); }

CompiledProgram::CompiledProgram(int width, int height, Element element,
                                 const std::vector<Stage>& stages)
    : Program(with_long_stages_split(Program(width, height, element, stages))) {
  for (const Step& step : steps()) {
    compiled_.push_back(compile(step));
    if (step.kept) scratch_bytes_ += 3 * kept_pitch(step.canvas) * step.canvas.height;
  }
}

size_t CompiledProgram::add_constant(const void* data, size_t bytes) {
  const size_t offset = constants_.size();
  const auto* begin = static_cast<const uint8_t*>(data);
  constants_.insert(constants_.end(), begin, begin + bytes);
  return offset;
}

CompiledStep CompiledProgram::compile(const Step& step) {
  CompiledStep compiled{};
  Task& task = compiled.task;
  task.width = step.width;
  task.height = step.height;
  task.canvas = step.canvas;
  // The tile of the two simple kernels: one pixel to a thread.
  Tiling tiling{32, 8, 0, 0, 9, 0, 2 * 9 * sizeof(Square), 0};
  if (step.shrink) {
    compiled.kernel = Kernel::kShrink;
    task.shrink = *step.shrink;
  } else {
    const Axis x(step.x_taps, step.width), y(step.y_taps, step.height);
    const std::optional<Tiling> best = best_tiling(step, x, y);
    compiled.kernel = best ? Kernel::kTiled : Kernel::kDirect;
    task.vertical_first = best ? step.vertical_first : step.y_taps.has_value();
    tiling = best.value_or(tiling);
    task.x = x.pass();
    task.y = y.pass();
    const std::vector<WeightQuad> x_quads = x.packed(), y_quads = y.packed();
    compiled.x_quads = add_constant(x_quads.data(), x_quads.size() * sizeof(WeightQuad));
    compiled.y_quads = add_constant(y_quads.data(), y_quads.size() * sizeof(WeightQuad));
  }

  task.tile_width = tiling.width;
  task.tile_height = tiling.height;
  task.tiles_across = ceil_div(step.canvas.width, tiling.width);
  task.input_pitch = tiling.input_pitch;
  task.middle_pitch = tiling.middle_pitch;
  task.result_pitch = tiling.result_pitch;
  task.middle_offset = tiling.middle_offset;
  const int64_t blocks = int64_t{task.tiles_across} * ceil_div(step.canvas.height, tiling.height);
  require(blocks <= INT_MAX, "the canvas is too large for one launch");
  compiled.num_blocks = static_cast<int>(blocks);
  compiled.shared_bytes = static_cast<int>(sizeof(BlockHeader) + tiling.bytes);

  for (size_t o = 0; o < step.outputs.size(); ++o) {
    const void* table =
        step.shrink ? static_cast<const void*>(&step.outputs[o].table.values) : &step.table_bits[o];
    compiled.tables.push_back(add_constant(table, sizeof(TableBits)));
  }
  if (step.kept) {
    TableBits levels;
    for (auto& channel : levels) std::iota(channel.begin(), channel.end(), 0u);
    compiled.tables.push_back(add_constant(&levels, sizeof levels));
  }
  return compiled;
}

}  // namespace pyvlpre::cuda
