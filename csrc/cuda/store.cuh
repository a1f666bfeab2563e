// From a tile in shared memory to the tensors.
#pragma once

#include "cuda/block.cuh"

namespace pyvlpre::cuda {

// A tile of the canvas. Coordinates are the tile's own.
struct Tile {
  Rectangle picture;  // the part that is not padding
  Panel panel;        // of that part
  bool turned;        // the panel's rows lie along y
  uint32_t fill;

  DEVICE bool has(int x, int y) const {
    return unsigned(x - picture.x) < unsigned(picture.width) &&
           unsigned(y - picture.y) < unsigned(picture.height);
  }

  DEVICE uint32_t level(int x, int y, int c) const {
    if (!has(x, y)) return (fill >> 8 * c) & 255;
    x -= picture.x, y -= picture.y;
    return turned ? panel.byte(y, x, c) : panel.byte(x, y, c);
  }

  // The levels at x to x + 3.
  DEVICE uint32_t four_levels(int x, int y, int c) const {
    if ((x - picture.x) % 4 || !has(x, y) || !has(x + 3, y)) {
      uint32_t word = 0;
#pragma unroll 1
      for (int i = 0; i < 4; ++i) word |= level(x + i, y, c) << 8 * i;
      return word;
    }
    x -= picture.x, y -= picture.y;
    if (!turned) return panel.at(x >> 2, y >> 2).rows[c][y & 3];
    const uint4 rows = all_rows(panel.at(y >> 2, x >> 2), c);
    const uint32_t column = 0x40 + 0x11 * (y & 3);
    return __byte_perm(__byte_perm(rows.x, rows.y, column), __byte_perm(rows.z, rows.w, column),
                       0x5410);
  }
};

// The layout's divisions are done once for each row and column, not for each value.
DEVICE void prepare_target(const Target& target, Rectangle area, BlockHeader& header) {
  static_assert(kBlockThreads == 2 * kMaxTileSide && kBlockThreads == 256);
  const int i = threadIdx.x % kMaxTileSide;
  if (threadIdx.x < kMaxTileSide) {
    if (i < area.width) header.x_offsets[i] = target.layout.x.offset(area.x + i);
  } else {
    if (i < area.height) header.y_offsets[i] = target.layout.y.offset(area.y + i);
  }
  const uint32_t* entry = target.table + threadIdx.x;
#pragma unroll
  for (int c = 0; c < 3; ++c) header.table[c * 256 + threadIdx.x] = __ldg(entry + c * 256);
}

DEVICE void store_element(uint8_t* origin, int64_t offset, int size, uint32_t bits) {
  if (size == 4) {
    reinterpret_cast<uint32_t*>(origin)[offset] = bits;
  } else if (size == 2) {
    reinterpret_cast<uint16_t*>(origin)[offset] = static_cast<uint16_t>(bits);
  } else {
    origin[offset] = static_cast<uint8_t>(bits);
  }
}

// One value to a thread, neighbours in x to neighbouring threads. `bits(x, y, c)` gives it.
template <typename Bits>
DEVICE void store_values(const Target& target, Rectangle area, const BlockHeader& header,
                         Bits bits) {
  uint8_t* const origin = target.origin;
  const int64_t channel_stride = target.layout.channel_stride,
                copy_stride = target.layout.copy_stride;
  const int size = size_of(target.element), copies = target.layout.copies;
  for_each_in_block(area.width, area.height, [&](int x, int y) {
    const int64_t offset = header.x_offsets[x] + header.y_offsets[y];
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      const uint32_t value = bits(x, y, c);
#pragma unroll 1
      for (int copy = 0; copy < copies; ++copy) {
        store_element(origin, offset + c * channel_stride + copy * copy_stride, size, value);
      }
    }
  });
}

template <int kSize>
DEVICE void store_run(uint8_t* at, uint2 levels, const uint32_t* table) {
  if constexpr (kSize == 1) {
    *reinterpret_cast<uint2*>(at) = levels;
  } else {
    uint32_t v[kRunLength];
#pragma unroll
    for (int i = 0; i < kRunLength; ++i)
      v[i] = table[((i < 4 ? levels.x : levels.y) >> i % 4 * 8) & 255];
    auto* vectors = reinterpret_cast<uint4*>(at);
    if constexpr (kSize == 2) {
      *vectors =
          make_uint4(v[0] | v[1] << 16, v[2] | v[3] << 16, v[4] | v[5] << 16, v[6] | v[7] << 16);
    } else {
      vectors[0] = make_uint4(v[0], v[1], v[2], v[3]);
      vectors[1] = make_uint4(v[4], v[5], v[6], v[7]);
    }
  }
}

// A run of values to a thread, in vector stores.
template <int kSize>
DEVICE void store_runs(const Target& target, Rectangle area, const BlockHeader& header,
                       const Tile& tile) {
  uint8_t* const origin = target.origin;
  const int64_t channel_stride = target.layout.channel_stride;
  for_each_in_block(area.width / kRunLength, area.height, [&](int run, int y) {
    const int x = run * kRunLength;
    const int64_t offset = header.x_offsets[x] + header.y_offsets[y];
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      const uint2 levels = make_uint2(tile.four_levels(x, y, c), tile.four_levels(x + 4, y, c));
      store_run<kSize>(origin + (offset + c * channel_stride) * kSize, levels,
                       header.table + c * 256);
    }
  });
}

// Calls store(target) for each, with the header prepared for it. The first barrier also completes
// whatever the block wrote to shared memory before.
template <typename Store>
DEVICE void for_each_target(const Task& task, Rectangle area, BlockHeader& header, Store store) {
  for (int t = 0; t < task.num_targets; ++t) {
    if (t > 0) __syncthreads();  // the header is still being read
    prepare_target(task.targets[t], area, header);
    __syncthreads();  // the header and the tile are complete
    store(task.targets[t]);
  }
}

DEVICE void store_tile(const Task& task, Rectangle area, const Tile& tile, BlockHeader& header) {
  for_each_target(task, area, header, [&](const Target& target) {
    if (!target.wide) {
      return store_values(target, area, header, [&](int x, int y, int c) {
        return header.table[c * 256 + tile.level(x, y, c)];
      });
    }
    if (target.element == Element::kFloat32) return store_runs<4>(target, area, header, tile);
    if (target.element == Element::kUint8) return store_runs<1>(target, area, header, tile);
    store_runs<2>(target, area, header, tile);
  });
}

}  // namespace pyvlpre::cuda
