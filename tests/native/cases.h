// Seeded random jobs, and a whole-picture evaluation of them that shares no code with an executor.
#pragma once

#include <random>
#include <vector>

#include "core/job.h"

namespace testing {

using Bytes = std::vector<uint8_t>;

struct Random {
  std::mt19937 engine;

  explicit Random(unsigned seed) : engine(seed) {}
  int between(int least, int most) { return least + engine() % (most - least + 1); }
  bool one_in(int n) { return between(1, n) == 1; }
};

// Buffers have exactly the size that is needed, so that a sanitizer sees any step outside them.
struct Case {
  Case(Random& random, int element_size, int longest_side);

  pyvlpre::Image image();
  pyvlpre::Item item(const pyvlpre::Program& program, Bytes& tensor);
  Bytes blank_tensor() const { return Bytes(elements * element_size, 0xA5); }
  Bytes expected();

  int width, height, element_size;
  Bytes memory;
  std::array<pyvlpre::PlaneView, 3> planes;
  std::optional<pyvlpre::YuvMatrix> matrix;
  std::vector<pyvlpre::Stage> stages;
  int64_t elements = 0;

 private:
  void make_source(Random& random);
  void add_stage(Random& random, int longest_side);
};

}  // namespace testing
