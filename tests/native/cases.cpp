#include "cases.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/check.h"

namespace testing {
namespace {

using namespace pyvlpre;

int random_side(Random& random, int longest) {
  return random.between(1, random.one_in(4)   ? 4
                           : random.one_in(3) ? longest
                                              : std::min(longest, 70));
}

// Half of them follow their formula, so that both ways of mapping get their turn.
Table random_table(Random& random) {
  Table table{{}, 255, {0.485f, 0.456f, 0.406f}, {0.229f, 0.224f, 0.225f}};
  const bool formula = random.one_in(2);
  for (int c = 0; c < 3; ++c) {
    for (int level = 0; level < 256; ++level) {
      const int from = formula ? level : random.between(0, 255);
      table.values[c][level] = (from / table.range - table.mean[c]) / table.spread[c];
    }
  }
  return table;
}

struct Picture {
  int width, height;
  Bytes rgb;

  Picture(int width, int height) : width(width), height(height), rgb(size_t{3} * width * height) {}
  uint8_t& at(int x, int y, int c) { return rgb[(static_cast<size_t>(y) * width + x) * 3 + c]; }

  template <typename Visit>
  void each(Visit visit) {
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width; ++x) {
        for (int c = 0; c < 3; ++c) visit(x, y, c, at(x, y, c));
      }
    }
  }
};

Picture one_pass(Picture in, const Stage& stage, bool vertical) {
  const int from = vertical ? in.height : in.width, to = vertical ? stage.height : stage.width;
  const auto covered = vertical ? stage.down : stage.across;
  if (from == to && !covered) return in;
  const Taps taps = make_taps(from, to, stage.filter, stage.precision, covered);
  Picture out(vertical ? in.width : to, vertical ? to : in.height);
  out.each([&](int x, int y, int c, uint8_t& value) {
    const int i = vertical ? y : x;
    int64_t sum = int64_t{1} << (taps.shift - 1);
    for (int j = taps.first[i]; j < taps.end(i); ++j) {
      sum +=
          int64_t{taps.weight(i)[j - taps.first[i]]} * (vertical ? in.at(x, j, c) : in.at(j, y, c));
    }
    value = std::clamp<int64_t>(sum >> taps.shift, 0, 255);
  });
  return out;
}

// See Note [Float resize].
template <typename Input>
float weighed(const FloatTaps& taps, int i, Input input) {
  float sum = input(taps.inputs[taps.of(i)[0].input]) * taps.of(i)[0].weight;
  for (int t = 1; t < taps.count[i]; ++t) {
    const float value = input(taps.inputs[taps.of(i)[t].input]), weight = taps.of(i)[t].weight;
    sum = t < first_fused_tap(taps.count[i]) ? sum + value * weight : std::fma(value, weight, sum);
  }
  return sum;
}

// One channel, row by row.
std::vector<float> resized_in_floats(Picture& in, const Stage& stage, int c, const float* values) {
  const FloatTaps across(in.width, stage.width, stage.filter);
  const FloatTaps down(in.height, stage.height, stage.filter);
  std::vector<float> between, result;
  for (int y = 0; y < in.height; ++y) {
    for (int x = 0; x < stage.width; ++x) {
      between.push_back(weighed(across, x, [&](int at) { return values[in.at(at, y, c)]; }));
    }
  }
  for (int y = 0; y < stage.height; ++y) {
    for (int x = 0; x < stage.width; ++x) {
      float sum = weighed(down, y, [&](int at) { return between[at * stage.width + x]; });
      if (stage.finish.clamps) sum = sum > 0 ? std::min(sum, 255.0f) : 0;
      if (stage.finish.rounds) sum = std::nearbyint(sum);
      result.push_back((sum - stage.finish.mean[c]) / stage.finish.spread[c]);
    }
  }
  return result;
}

Picture region_of(Picture& whole, Box box) {
  Picture part(box.width, box.height);
  part.each([&](int x, int y, int c, uint8_t& it) { it = whole.at(box.left + x, box.top + y, c); });
  return part;
}

Box random_box(Random& random, int width, int height) {
  const int across = random.between(1, width), down = random.between(1, height);
  return {random.between(0, width - across), random.between(0, height - down), across, down};
}

int length_of(const Digits& axis) {
  int length = 1;
  for (const Digit& digit : axis) length *= digit.count;
  return length;
}

// Cuts each axis into digits, and nests these, the channels and the copies in any order and either
// direction. The values fill the elements from `start` on.
Layout random_layout(Random& random, int width, int height, int64_t start) {
  const auto cut = [&](int length) {
    Digits digits;
    for (int cuts = random.between(0, 3); cuts > 0; --cuts) {
      int count = random.between(1, 20);
      while (length % count) --count;
      digits.push_back({count, 0});
      length /= count;
    }
    digits.push_back({length, 0});
    return digits;
  };
  Layout layout{cut(width), cut(height), {}, {random.one_in(4) ? 2 : 1, 0}};
  Digit channels{3, 0};
  std::vector<Digit*> order = {&channels, &layout.copies};
  for (Digits* axis : {&layout.x, &layout.y}) {
    for (Digit& digit : *axis) order.push_back(&digit);
  }
  std::shuffle(order.begin(), order.end(), random.engine);
  const auto put_lowest = [&](Digit* digit) {
    const auto found = std::find(order.begin(), order.end(), digit);
    std::rotate(order.begin(), found, found + 1);
  };
  // The orders that have code of their own: patches, rows, and either with the channels last.
  if (random.one_in(2)) put_lowest(&layout.y.front());
  if (!random.one_in(4)) put_lowest(&layout.x.front());
  if (random.one_in(3)) put_lowest(&channels);
  int64_t stride = 1;
  for (Digit* digit : order) {
    const bool backwards = random.one_in(8);
    digit->stride = backwards ? -stride : stride;
    start += backwards * (digit->count - 1) * stride;
    stride *= digit->count;
  }
  for (int c = 0; c < 3; ++c) layout.channels[c] = start + c * channels.stride;
  if (random.one_in(2)) std::shuffle(layout.channels.begin(), layout.channels.end(), random.engine);
  return layout;
}

Picture source_picture(const Image& image) {
  Picture picture(image.width, image.height);
  const Plane* planes = image.planes;
  picture.each([&](int x, int y, int c, uint8_t& value) {
    if (!image.is_yuv) return void(value = *planes[c].at(x, y));
    const Rgb rgb = yuv_to_rgb(*planes[0].at(x, y), *planes[1].at(x / 2, y / 2),
                               *planes[2].at(x / 2, y / 2), image.matrix);
    value = c == 0 ? rgb.r : c == 1 ? rgb.g : rgb.b;
  });
  return picture;
}

}  // namespace

Case::Case(Random& random, Element element, int longest_side)
    : Case{random, element, random_side(random, longest_side), random_side(random, longest_side),
           longest_side} {}

Case::Case(Random& random, Element element, int width, int height, int longest_side)
    : width(width), height(height), element(element) {
  make_source(random);
  for (int n = random.between(1, 3); n > 0; --n) add_stage(random, longest_side);
  if (random.one_in(3)) add_float_stage(random, longest_side);
}

void Case::add_float_stage(Random& random, int longest_side) {
  Stage stage;
  stage.input = random.between(kSourceImage, static_cast<int>(stages.size()) - 1);
  stage.precision = Precision::kFloat;
  stage.finish.clamps = random.one_in(2);
  stage.finish.rounds = stage.finish.clamps && random.one_in(2);  // else a zero may lose its sign
  if (random.one_in(3)) stage.finish = {false, false, {0.5f, -3, 120}, {0.25f, 7, -60}};
  const Filter filters[] = {Filter::kBicubic, Filter::kAliasedBicubic, Filter::kBilinear,
                            Filter::kAliasedBilinear};
  stage.filter = filters[random.between(0, 3)];
  const auto side_for = [&](int length) {
    int factor = random.between(1, 6);
    while (length % factor) --factor;
    return random.one_in(4) ? length / factor : random_side(random, longest_side);
  };
  const Canvas* input = stage.input == kSourceImage ? nullptr : &stages[stage.input].canvas;
  stage.width = side_for(input ? input->width : width);
  stage.height = side_for(input ? input->height : height);
  stage.canvas = {stage.width, stage.height, 0, 0, {}};
  for (int n = random.between(1, 2); n > 0; --n) {
    add_output(random, stage, {0, 0, stage.width, stage.height});
    if (random.one_in(2)) continue;
    for (auto& row : stage.outputs.back().table.values) std::iota(row.begin(), row.end(), 0.0f);
  }
  stages.push_back(stage);
}

void Case::make_source(Random& random) {
  enum Kind { kRgb, kRgbx, kBgr, kSparse, kPlanar, kGrey, kI420, kNv12 };
  const auto kind = static_cast<Kind>(random.between(kRgb, kNv12));
  if (kind >= kI420) {
    width += width % 2;
    height += height % 2;
    matrix = YuvMatrix{128, 9539, 14686, -1747, -4366, 17305};
  }
  const int step = kind == kRgb || kind == kBgr ? 3 : kind == kRgbx ? 4 : kind == kSparse ? 7 : 1;
  const int64_t row = width * step + (random.one_in(2) ? 0 : random.between(1, 40));
  for (int c = 0; c < 3; ++c) {
    const int64_t offset = kind == kBgr    ? 2 - c
                           : kind == kGrey ? 0
                           : step > 1      ? c
                                           : c * row * height;
    planes[c] = {{}, offset, step, row};
    if (kind == kNv12 && c > 0) planes[c] = {{}, row * height + c - 1, 2, row};
  }
  const bool turned = random.one_in(4), flip_x = random.one_in(5), flip_y = random.one_in(5);
  if (turned) std::swap(width, height);
  int64_t size = 0;
  for (int c = 0; c < 3; ++c) {
    PlaneView& plane = planes[c];
    if (turned) std::swap(plane.x_stride, plane.y_stride);
    const int subsampling = matrix && c > 0 ? 2 : 1;
    const int64_t across = (width / subsampling - 1) * plane.x_stride;
    const int64_t down = (height / subsampling - 1) * plane.y_stride;
    size = std::max(size, plane.offset + across + down + 1);
    if (flip_x) plane.offset += across, plane.x_stride *= -1;
    if (flip_y) plane.offset += down, plane.y_stride *= -1;
  }
  memory.resize(size);
  const bool extremes = random.one_in(3);  // these overshoot the most
  for (uint8_t& byte : memory) byte = extremes ? 255 * (random.engine() & 1) : random.engine();
}

void Case::add_stage(Random& random, int longest_side) {
  Stage stage;
  stage.input = random.between(kSourceImage, static_cast<int>(stages.size()) - 1);
  stage.width = random.one_in(6) ? width : random_side(random, longest_side);
  stage.height = random.one_in(6) ? height : random_side(random, longest_side);
  stage.filter = static_cast<Filter>(random.between(0, int(Filter::kTorchNearestExactFused)));
  stage.precision = static_cast<Precision>(random.between(0, 1));
  stage.vertical_first = random.one_in(2);
  if (random.one_in(4)) {
    const Canvas* input = stage.input == kSourceImage ? nullptr : &stages[stage.input].canvas;
    stage.region = random_box(random, input ? input->width : width, input ? input->height : height);
    if (random.one_in(3)) stage.width = stage.region->width;
    if (stage.filter < Filter::kAliasedBilinear || stage.filter == Filter::kPillowNearest) {
      const auto part_of = [&](int length) -> std::optional<Interval> {
        if (random.one_in(2)) return {};
        const int from = random.between(0, 7 * length - 1);
        return Interval{from / 7.0f, random.between(from + 1, 7 * length) / 7.0f};
      };
      stage.across = part_of(stage.region->width);
      stage.down = part_of(stage.region->height);
    }
  }

  // The canvas is rounded up to whole tiles; or it crops the picture, or even misses it.
  const int tile = random.one_in(3) ? 1 : random.one_in(2) ? 32 : random.between(1, 40);
  const bool crops = random.one_in(3);
  Canvas& canvas = stage.canvas;
  const auto place = [&](int length, int& side, int& corner) {
    side = round_up(crops ? random.between(1, length) : length, tile);
    corner = crops ? random.between(-length, side / 2) : random.between(0, side - length);
  };
  place(stage.width, canvas.width, canvas.left);
  place(stage.height, canvas.height, canvas.top);
  for (uint8_t& level : canvas.fill) level = random.engine();

  for (int n = random.between(stages.empty(), 3); n > 0; --n) {
    const Box whole{0, 0, canvas.width, canvas.height};
    add_output(random, stage,
               random.one_in(3) ? random_box(random, whole.width, whole.height) : whole);
  }
  stages.push_back(stage);
}

void Case::add_output(Random& random, Stage& stage, Box window) {
  const Layout layout = random_layout(random, window.width, window.height, elements);
  stage.outputs.push_back({0, window.left, window.top, layout, random_table(random)});
  elements += int64_t{3} * layout.copies.count * window.width * window.height;
}

Image Case::image() {
  for (PlaneView& plane : planes) plane.memory = span_of(memory);
  return make_image(width, height, planes, matrix);
}

Item Case::item(const Program& program, Bytes& tensor) {
  return make_item(program, image(), {span_of(tensor)}, {0});
}

Bytes Case::expected() {
  Bytes tensor = blank_tensor();
  const Picture source = source_picture(image());
  float levels[256];
  std::iota(levels, levels + 256, 0.0f);
  const auto values_of = [&](const Output& output, int c) {
    return element == Element::kUint8 ? levels : output.table.values[c].data();
  };
  const auto write = [&](const Layout& layout, int x, int y, int c, float value) {
    const uint32_t bits = to_bits(value, element);
    for (int copy = 0; copy < layout.copies.count; ++copy) {
      const int64_t at = offset_of(layout.x, x) + offset_of(layout.y, y) + layout.channels[c] +
                         copy * layout.copies.stride;
      std::memcpy(&tensor[at * size_of(element)], &bits, size_of(element));
    }
  };
  std::vector<Picture> canvases;
  for (const Stage& stage : stages) {
    Picture picture = stage.input == kSourceImage ? source : canvases[stage.input];
    if (stage.precision == Precision::kFloat) {  // only the last stage is
      for (const Output& output : stage.outputs) {
        for (int c = 0; c < 3; ++c) {
          int n = 0;
          for (const float value : resized_in_floats(picture, stage, c, values_of(output, c))) {
            write(output.layout, n % stage.width, n / stage.width, c, value);
            ++n;
          }
        }
      }
      continue;
    }
    if (stage.region) picture = region_of(picture, *stage.region);
    picture =
        one_pass(one_pass(picture, stage, stage.vertical_first), stage, !stage.vertical_first);
    Picture& canvas = canvases.emplace_back(stage.canvas.width, stage.canvas.height);
    canvas.each([&](int x, int y, int c, uint8_t& value) {
      x -= stage.canvas.left, y -= stage.canvas.top;
      const bool inside = x >= 0 && x < picture.width && y >= 0 && y < picture.height;
      value = inside ? picture.at(x, y, c) : stage.canvas.fill[c];
    });
    for (const Output& output : stage.outputs) {
      const Layout& layout = output.layout;
      const Box window{output.left, output.top, length_of(layout.x), length_of(layout.y)};
      region_of(canvas, window).each([&](int x, int y, int c, uint8_t level) {
        write(layout, x, y, c, values_of(output, c)[level]);
      });
    }
  }
  return tensor;
}

}  // namespace testing
