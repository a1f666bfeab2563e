#include "cuda/conversion.h"

#include <algorithm>
#include <climits>

namespace pyvlpre::cuda {
namespace {

bool is_aligned(const uint8_t* address, int bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

void add_planes(const CodedPicture& picture, Conversion& it) {
  const int bytes = it.coding == Coding::kJpeg ? 1 : 2;
  for (int p = 0; p < 3; ++p) {
    const int width = p ? ceil_div(it.width, 1 << it.x_shift) : it.width;
    const int height = p ? ceil_div(it.height, 1 << it.y_shift) : it.height;
    const Plane plane = it.planes[p] = make_plane(picture.planes[p], width, height, bytes);
    require(is_aligned(plane.origin, bytes) && (plane.x_stride | plane.y_stride) % bytes == 0,
            "a plane's words are not aligned");
  }
}

void add_tables(const ColourTables& tables, Conversion& it) {
  check_tables(tables, it.coding == Coding::kJpeg ? 256 : kTenBits + 1);
  require(is_aligned(tables.shares.data, 4) && is_aligned(tables.gains.data, 4),
          "a colour table is not aligned");
  it.shares = reinterpret_cast<const float*>(tables.shares.data);
  it.gains = tables.gains.size ? reinterpret_cast<const float*>(tables.gains.data) : nullptr;
  it.bytes = tables.bytes.data;
}

Conversion checked(const CodedPicture& picture) {
  require(is_side(picture.width) && is_side(picture.height), "a side is out of range");
  require(is_aligned(picture.rgb.data, 4) &&
              picture.rgb.size == 3 * kept_pitch(picture.width) * picture.height,
          "the target must hold three aligned planes");
  Conversion it{};
  it.width = picture.width, it.height = picture.height;
  it.x_shift = picture.halves_x, it.y_shift = picture.halves_y;
  it.rgb = picture.rgb.data;
  if (picture.colours) {
    require(!picture.matrix && !picture.tables, "FFmpeg's conversion takes no tables");
    it.coding = Coding::kP010;
    it.colours = *picture.colours;
  } else if (picture.matrix) {
    require(picture.tables.has_value(), "ten bits need tables to become bytes");
    check_matrix(*picture.matrix);
    it.coding = Coding::kP010ForTables;
    for (int c = 0; c < 3; ++c) std::copy_n((*picture.matrix)[c].begin(), 4, it.matrix[c]);
  }
  require(it.coding == Coding::kJpeg ? it.x_shift >= it.y_shift : it.x_shift && it.y_shift,
          "there is no conversion for that subsampling");
  add_planes(picture, it);
  if (picture.tables) add_tables(*picture.tables, it);
  return it;
}

}  // namespace

std::vector<ConversionLaunch> launches_for(const std::vector<CodedPicture>& pictures) {
  std::vector<ConversionLaunch> launches;
  for (size_t n = 0; n < pictures.size(); ++n) {
    const size_t place = n % kMostConversions;
    if (place == 0) {
      std::fill_n(launches.emplace_back().conversions.first_blocks, kMostConversions, INT_MAX);
    }
    ConversionLaunch& launch = launches.back();
    const Conversion& it = launch.conversions.list[place] = checked(pictures[n]);
    const int64_t blocks =
        int64_t{ceil_div(it.width, kPatchWidth)} * ceil_div(it.height, kPatchHeight);
    require(launch.num_blocks + blocks < INT_MAX, "the pictures are too large");
    launch.conversions.first_blocks[place] = launch.num_blocks;
    launch.num_blocks += static_cast<int>(blocks);
  }
  return launches;
}

}  // namespace pyvlpre::cuda
