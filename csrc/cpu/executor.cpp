#include "cpu/executor.h"

#include <sys/mman.h>

#include <algorithm>
#include <memory>

#include "core/check.h"
#include "cpu/floats.h"
#include "cpu/pool.h"

namespace pyvlpre::cpu {
namespace {

// Canvases that later stages read are held for one group of items at a time, up to about this size.
constexpr int64_t kKeptBytes = int64_t{48} << 20;

// In multiply-adds: about 60 microseconds, which is worth waking a thread for; and about 2
// milliseconds, after which a helper should look whether another caller is waiting.
constexpr double kLeastBandCost = 1e6;
constexpr double kMostBandCost = 4e7;
constexpr int kLeastFloatBandRows = 128;

int64_t area(const Canvas& canvas) { return int64_t{canvas.width} * canvas.height; }

double cost_of(const Step& step, const Image& input) {
  double cost = 1.0 * area(step.canvas) + 1.0 * input.width * input.height;
  if (step.kept) cost += 3.0 * area(step.canvas);
  for (const PlacedOutput& output : step.outputs) cost += 3.0 * output.width * output.height;
  if (step.x_taps) {
    cost += 1.0 * step.x_taps->weights.size() * (step.vertical_first ? step.height : input.height);
  }
  if (step.y_taps) {
    cost += 1.0 * step.y_taps->weights.size() * (step.vertical_first ? input.width : step.width);
  }
  if (const auto& floats = step.floats) {
    cost += 4.0 * floats->x.taps.size() * floats->y.inputs.size();
    cost += 4.0 * floats->y.taps.size() * step.width;
  }
  return 3 * cost;
}

// Neighbouring bands both compute the input rows at their border, so none should be thin beside it.
// That may waste half of the work to give every thread a band, but only a twelfth beyond that.
int most_bands(const Step& step, int strip_rows, int threads) {
  if (step.floats) return std::max(1, step.height / kLeastFloatBandRows);
  if (!step.y_taps) return ceil_div(step.canvas.height, strip_rows);
  const int borders = step.y_taps->in_size / step.y_taps->max_count;
  const int by_input = std::min(borders / 2, std::max(threads, borders / 12 / threads * threads));
  return std::max(1, std::min(by_input, step.canvas.height / strip_rows));
}

// Runs steps that do not depend on each other. Returns the number of its tasks.
size_t run_wave(const std::vector<BoundStep>& wave, const Kernels& kernels, int threads) {
  double total = 0;
  for (const BoundStep& bound : wave) total += cost_of(*bound.step, bound.input);
  const double band_cost =
      threads == 1 ? total : std::clamp(total / (4 * threads), kLeastBandCost, kMostBandCost);

  struct Band {
    const BoundStep* bound;
    int first, end;
  };
  std::vector<Band> bands;
  for (const BoundStep& bound : wave) {
    const int height = bound.step->canvas.height;
    const double wanted = cost_of(*bound.step, bound.input) / band_cost + 0.5;
    const int count = static_cast<int>(
        std::clamp<double>(wanted, 1, most_bands(*bound.step, kernels.strip_rows, threads)));
    const int rows = round_up(ceil_div(height, count), kernels.strip_rows);
    for (int y = 0; y < height; y += rows) bands.push_back({&bound, y, std::min(y + rows, height)});
  }
  // Bands that run together are taken from far apart. Neighbours would fault the same huge pages
  // in, and the system would clear each page once for each of them.
  const size_t lanes = std::min<size_t>(threads, bands.size());
  const size_t lane_length = ceil_div(bands.size(), lanes);
  parallel_for(lanes * lane_length, threads, [&](size_t task) {
    const size_t index = task % lanes * lane_length + task / lanes;
    if (index >= bands.size()) return;
    const auto [bound, first, end] = bands[index];
    (bound->step->floats ? run_float_band : run_band)(*bound, first, end, kernels);
  });
  return bands.size();
}

// The steps of some items, sorted into waves by depth, and the canvases between them.
struct Group {
  std::vector<std::vector<BoundStep>> waves;
  std::vector<std::unique_ptr<uint8_t[]>> canvases;
  int64_t kept_bytes = 0;

  void add(const Item& item) {
    const auto& program = static_cast<const CompiledProgram&>(*item.program);
    std::vector<Image> results(program.steps().size());
    for (size_t s = 0; s < results.size(); ++s) {
      const Step& step = program.steps()[s];
      const Image& input = step.input == kSourceImage ? item.image : results[step.input];
      uint8_t* kept = step.kept ? keep(step.canvas, results[s]) : nullptr;
      waves.resize(std::max<size_t>(waves.size(), step.depth + 1));
      waves[step.depth].push_back({&item, &step, &program.compiled(s), input, kept});
    }
  }

  uint8_t* keep(const Canvas& canvas, Image& image) {
    const int64_t bytes = 3 * area(canvas);
    canvases.push_back(std::unique_ptr<uint8_t[]>(new uint8_t[bytes]));
    uint8_t* memory = canvases.back().get();
    advise_huge_pages({memory, bytes});
    kept_bytes += bytes;
    image = {canvas.width, canvas.height, {}, false, {}};
    for (int c = 0; c < 3; ++c) image.planes[c] = {memory + c * area(canvas), 1, canvas.width};
    return memory;
  }
};

}  // namespace

void advise_huge_pages([[maybe_unused]] Span memory) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = uintptr_t{2} << 20;
  const auto address = reinterpret_cast<uintptr_t>(memory.data);
  const uintptr_t begin = round_up(address, kHugePage);
  const uintptr_t end = (address + memory.size) / kHugePage * kHugePage;
  // Only a hint: where it is refused, the ordinary pages serve.
  if (begin < end) madvise(memory.data + (begin - address), end - begin, MADV_HUGEPAGE);
#endif
}

CompiledProgram::CompiledProgram(int width, int height, Element element,
                                 const std::vector<Stage>& stages)
    : Program(width, height, element, stages) {
  for (const Step& step : steps()) {
    CompiledStep& compiled = compiled_.emplace_back();
    if (step.x_taps) compiled.horizontal.emplace(*step.x_taps, Pass::kHorizontal);
    if (step.y_taps) compiled.vertical.emplace(*step.y_taps, Pass::kVertical);
    for (const PlacedOutput& output : step.outputs) compiled.outputs.emplace_back(output, element);
  }
}

std::vector<size_t> execute(const std::vector<Item>& items, const Kernels& kernels, int threads) {
  require(threads >= 1 && threads <= 4096, "the number of threads must be 1 to 4096");
  std::vector<size_t> tasks;
  for (size_t next = 0; next < items.size();) {
    Group group;
    while (next < items.size() && group.kept_bytes < kKeptBytes) group.add(items[next++]);
    for (const std::vector<BoundStep>& wave : group.waves) {
      tasks.push_back(run_wave(wave, kernels, threads));
    }
  }
  return tasks;
}

}  // namespace pyvlpre::cpu
