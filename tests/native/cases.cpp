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
  if (from == to) return in;
  const Taps taps = make_taps(from, to, stage.filter, stage.precision);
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
  if (random.one_in(4)) add_shrink(random);
}

void Case::add_shrink(Random& random) {
  Stage stage;
  stage.input = static_cast<int>(stages.size()) - 1;
  stage.float_shrink = true;
  const auto divided = [&](int length) {
    int factor = random.between(1, 6);
    while (length % factor) --factor;
    return length / factor;
  };
  stage.width = divided(stages.back().canvas.width);
  stage.height = divided(stages.back().canvas.height);
  stage.canvas = {stage.width, stage.height, 0, 0, {}};
  const int64_t area = int64_t{stage.width} * stage.height;
  const Layout layout{{stage.width, 1, 1, 0, 0}, {stage.height, 1, stage.width, 0, 0}, area, 1, 0};
  stage.outputs.push_back({0, elements, layout, random_table(random)});
  elements += 3 * area;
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
  stage.filter = static_cast<Filter>(random.between(0, 2));
  stage.precision = static_cast<Precision>(random.between(0, 1));
  stage.vertical_first = random.one_in(2);

  // Whole rows, tiles, or groups of patches; the canvas is rounded up to fit them.
  const int cut = random.between(0, 2), group = cut == 2 ? 2 : 1, copies = group;
  const int tile = random.one_in(2) ? 32 : random.between(1, 40);
  const int cell_x = cut ? tile : stage.width, cell_y = cut ? tile : stage.height;
  Canvas& canvas = stage.canvas;
  canvas.width = round_up(stage.width, cell_x * group);
  canvas.height = round_up(stage.height, cell_y * group);
  canvas.left = random.between(0, canvas.width - stage.width);
  canvas.top = random.between(0, canvas.height - stage.height);
  for (uint8_t& level : canvas.fill) level = random.engine();

  const int64_t plane = int64_t{cell_x} * cell_y, cell = 3 * copies * plane;
  const int64_t block = group * group * cell, columns = canvas.width / cell_x / group;
  Output output{0, elements, {}, {}};
  output.layout = {{cell_x, group, 1, cell, block},
                   {cell_y, group, cell_x, group * cell, columns * block},
                   copies * plane,
                   copies,
                   plane};
  output.table = random_table(random);
  if (element == Element::kUint8 && !cut && random.one_in(2)) {
    output.layout = {{cell_x, 1, 3, 0, 0}, {cell_y, 1, 3 * cell_x, 0, 0}, 1, 1, 0};
  }
  for (int n = stages.empty() ? 1 : random.between(0, 2); n > 0; --n) {
    output.offset = elements;
    stage.outputs.push_back(output);
    elements += int64_t{3} * copies * canvas.width * canvas.height;
  }
  stages.push_back(stage);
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
  std::vector<Picture> canvases;
  for (const Stage& stage : stages) {
    Picture picture = stage.input == kSourceImage ? source : canvases[stage.input];
    picture =
        one_pass(one_pass(picture, stage, stage.vertical_first), stage, !stage.vertical_first);
    Picture& canvas = canvases.emplace_back(stage.canvas.width, stage.canvas.height);
    canvas.each([&](int, int, int c, uint8_t& value) { value = stage.canvas.fill[c]; });
    picture.each([&](int x, int y, int c, uint8_t value) {
      canvas.at(x + stage.canvas.left, y + stage.canvas.top, c) = value;
    });
    for (const Output& output : stage.outputs) {
      const Layout& layout = output.layout;
      canvas.each([&](int x, int y, int c, uint8_t value) {
        const float* values = element == Element::kUint8 ? levels : output.table.values[c].data();
        float result = values[value];
        if (stage.float_shrink) {
          Picture& in = canvases[stage.input];
          const Shrink shrink{in.width, in.height, in.width / stage.width,
                              in.height / stage.height};
          result = shrink.at({&in.at(0, 0, c), 3, 3 * in.width}, values, x, y);
        }
        const uint32_t bits = to_bits(result, element);
        for (int copy = 0; copy < layout.copies; ++copy) {
          const int64_t at = output.offset + layout.x.offset(x) + layout.y.offset(y) +
                             c * layout.channel_stride + copy * layout.copy_stride;
          std::memcpy(&tensor[at * size_of(element)], &bits, size_of(element));
        }
      });
    }
  }
  return tensor;
}

}  // namespace testing
