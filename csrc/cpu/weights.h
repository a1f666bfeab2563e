// Taps in the form that vector kernels multiply by.
#pragma once

#include <cstdint>
#include <vector>

#include "core/taps.h"

namespace pyvlpre::cpu {

// Note [Two limbs]
// A 22-bit weight is high * 2^16 + low, with low a signed 16-bit number and high a signed byte.
// The low products are summed in 32 bits. The high sum only ever lands in the upper half of that
// word, so it is needed modulo 2^16, and takes half as many instructions. Weights that fit 16 bits,
// as torchvision's do, have no high limb.
struct WeightPair {
  int16_t low[2];
  int8_t high[4];  // the pair twice, so that one 32-bit broadcast loads it
};

// Note [Three limbs]
// VNNI sums four products of bytes in one instruction, so there a weight is three signed bytes,
// or two if they suffice. The highest limb's sum is taken first, and shifted up as the others join.
struct WeightQuad {
  int8_t limbs[3][4];  // the lowest first
};

enum class Pass { kHorizontal, kVertical };

// Quad q of output i weighs four inputs, from 4q after its first tap. In the horizontal pass that
// tap's place is rounded down to a multiple of four.
struct Quads {
  Quads() = default;
  Quads(const Taps& taps, Pass pass);

  const WeightQuad* of(int i) const { return all.data() + i * most; }

  int num_limbs = 0;
  int shift = 0;
  size_t most = 0;  // for one output
  std::vector<WeightQuad> all;
};

// Whether this processor has the kernels that do.
bool reads_quads();

// Pair p of output i weighs inputs start(i) + 2p and start(i) + 2p + 1. In the horizontal pass
// start(i) is even, because columns are paired before it is known which output will read them.
class Weights {
 public:
  Weights(const Taps& taps, Pass pass);

  const Taps& taps() const { return *taps_; }
  bool has_high_limb() const { return has_high_limb_; }
  int start(int i) const { return taps_->first[i] & start_mask_; }
  int num_pairs(int i) const { return (taps_->end(i) - start(i) + 1) >> 1; }
  const WeightPair* pairs(int i) const { return pairs_.data() + i * max_pairs_; }
  const Quads& quads() const { return quads_; }  // empty unless reads_quads()
  // The most inputs that a block of 16 outputs spans, with those that are skipped before it.
  int widest_block() const { return widest_block_; }

 private:
  const Taps* taps_;
  int start_mask_;
  size_t max_pairs_;
  bool has_high_limb_ = false;
  int widest_block_ = 0;
  std::vector<WeightPair> pairs_;
  Quads quads_;
};

}  // namespace pyvlpre::cpu
