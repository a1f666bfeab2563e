// From a tile in shared memory to the tensors.
#pragma once

#include <cstddef>
#include <type_traits>

#include "cuda/block.cuh"

namespace pyvlpre::cuda {

DEVICE BlockHeader& block_header() { return shared<BlockHeader>(0); }

// Starts to fill the header, with one copy for each thread at most.
DEVICE void fetch_header(const Target& target, Rectangle area, int table_bytes) {
  static_assert(sizeof(BlockHeader::table) <= kBlockThreads * kVectorBytes);
  if (!target.origin) return;
  BlockHeader& header = block_header();
  const int at = threadIdx.x * kVectorBytes, pair = threadIdx.x * 2;
  if (at < table_bytes) start_copy(header.table + at, target.table + at);
  if (pair < area.width) start_copy(header.x_offsets + pair, target.x_offsets + area.x + pair);
  if (pair < area.height) start_copy(header.y_offsets + pair, target.y_offsets + area.y + pair);
}

// Gives the canvas's colour to all of the tile that lies outside `picture`.
DEVICE void fill_padding(const Canvas& canvas, Rectangle area, Rectangle picture, Panel tile) {
  for_each_in_block((area.width + 3) / 4, area.height, [&](int quad, int y) {
    const bool row_inside = unsigned(area.y + y - picture.y) < unsigned(picture.height);
    uint32_t picks = 0x4444;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool inside = unsigned(area.x + 4 * quad + i - picture.x) < unsigned(picture.width);
      if (row_inside && inside) picks ^= (4 ^ i) << 4 * i;
    }
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      uint32_t& word = shared<uint32_t>(tile.at(4 * quad, y, c));
      word = __byte_perm(word, canvas.fill[c], picks);
    }
  });
}

template <int kBytes>
using Bits = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<
        kBytes == 2, uint16_t,
        std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 8, uint2, uint4>>>>;

// The elements for the kRun levels at `at`.
template <int kSize, int kRun>
DEVICE Bits<kSize * kRun> look_up(int at, int c) {
  const Bits<kRun> run = shared<Bits<kRun>>(at);
  if constexpr (kSize == 1) {
    return run;
  } else {
    const auto element = [&](int i) -> uint32_t {
      uint32_t levels;
      if constexpr (kRun == 8) {
        levels = i < 4 ? run.x : run.y;
      } else {
        levels = run;
      }
      // One instruction picks the byte and scales it.
      const int entry = __dp4a(levels, uint32_t{kSize} << i % 4 * 8, 0u);
      return shared<Bits<kSize>>(offsetof(BlockHeader, table) + c * 256 * kSize + entry);
    };
    const auto word = [&](int i) {
      return kSize == 4 || kRun == 1 ? element(i) : element(2 * i) + element(2 * i + 1) * 65536;
    };
    if constexpr (kSize * kRun == 16) {
      return {word(0), word(1), word(2), word(3)};
    } else if constexpr (kSize * kRun == 8) {
      return {word(0), word(1)};
    } else {
      return word(0);
    }
  }
}

// A run of each channel to a thread. `values(x, y, c)` gives one.
template <int kSize, int kRun, typename Values>
DEVICE void store_runs(const Target& target, Rectangle area, Values values) {
  using Run = Bits<kSize * kRun>;
  const BlockHeader& header = block_header();
  uint8_t* const origin = target.origin + blockIdx.y * target.stack_stride;
  const int strip = target.strip ? target.strip : area.width;
  const int phase = target.strip ? area.x % strip : 0;
  const int strips = target.strip ? (phase + area.width + strip - 1) / strip : 1;
  const Divisor height(area.height);
  for_each_in_block(strip / kRun, strips * area.height, [&](int run, int row) {
    const int number = height.into(row), y = row - number * area.height;
    const int x = number * strip + run * kRun - phase;
    if (unsigned(x) >= unsigned(area.width)) return;
    const Run runs[3] = {values(x, y, 0), values(x, y, 1), values(x, y, 2)};
    uint8_t* at = origin + header.x_offsets[x] + header.y_offsets[y];
#pragma unroll 1
    for (int copy = 0;;) {
      __stcs(reinterpret_cast<Run*>(at), runs[0]);
      __stcs(reinterpret_cast<Run*>(at + target.green_offset), runs[1]);
      __stcs(reinterpret_cast<Run*>(at + target.blue_offset), runs[2]);
      if (++copy == target.copies) break;
      at += target.copy_stride;
    }
  });
}

template <int kSize, int kRun>
DEVICE void store_levels(const Target& target, Rectangle area, Panel tile) {
  store_runs<kSize, kRun>(
      target, area, [&](int x, int y, int c) { return look_up<kSize, kRun>(tile.at(x, y, c), c); });
}

template <int kSize>
DEVICE void store_elements(const Target& target, Rectangle area, Panel tile) {
  if (target.run == 1) return store_levels<kSize, 1>(target, area, tile);
  if (target.run == 2) return store_levels<kSize, 2>(target, area, tile);
  store_levels<kSize, longest_run(kSize)>(target, area, tile);
}

DEVICE void keep_tile(const Task& task, Rectangle area, Panel tile) {
  const int64_t pitch = kept_pitch(task.canvas.width), plane = pitch * task.canvas.height;
  uint8_t* const corner =
      task.kept.origin + blockIdx.y * task.kept.stack_stride + area.y * pitch + area.x;
  for_each_in_block(kept_pitch(area.width) / kVectorBytes, area.height, [&](int vector, int y) {
    const int x = vector * kVectorBytes;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      __stcg(reinterpret_cast<uint4*>(corner + c * plane + y * pitch + x),
             shared<uint4>(tile.at(x, y, c)));
    }
  });
}

// The threads have each written their part of the picture, and started their part of the header.
DEVICE void store_tile(const Task& task, Rectangle area, Rectangle picture) {
  const Panel tile = task.panels.result;
  finish_copies();
  __syncthreads();  // the header and the picture are complete
  if (picture.width < area.width || picture.height < area.height) {
    fill_padding(task.canvas, area, picture, tile);
    __syncthreads();  // the padding is complete
  }
  if (task.kept.origin) keep_tile(task, area, tile);
  const Target& target = task.target;
  if (!target.origin) return;
  if (target.element == Element::kFloat32) return store_elements<4>(target, area, tile);
  if (target.element == Element::kUint8) return store_elements<1>(target, area, tile);
  store_elements<2>(target, area, tile);
}

}  // namespace pyvlpre::cuda
