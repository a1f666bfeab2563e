// Seeded random jobs, and a whole-picture evaluation of them that shares no code with an executor.
#pragma once

#include <deque>
#include <random>
#include <vector>

#include "core/job.h"
#include "testing.h"

namespace testing {

using Bytes = std::vector<uint8_t>;

inline pyvlpre::Span span_of(Bytes& bytes) {
  return {bytes.data(), static_cast<int64_t>(bytes.size())};
}

struct Random {
  std::mt19937 engine;

  explicit Random(unsigned seed) : engine(seed) {}
  int between(int least, int most) { return least + engine() % (most - least + 1); }
  bool one_in(int n) { return between(1, n) == 1; }
  pyvlpre::Element element() { return static_cast<pyvlpre::Element>(between(0, 3)); }
};

// Buffers have exactly the size that is needed, so that a sanitizer sees any step outside them.
struct Case {
  Case(Random& random, pyvlpre::Element element, int longest_side);
  Case(Random& random, pyvlpre::Element element, int width, int height, int longest_output);

  pyvlpre::Image image();
  pyvlpre::Item item(const pyvlpre::Program& program, Bytes& tensor);
  Bytes blank_tensor() const { return Bytes(elements * size_of(element), 0xA5); }
  Bytes expected();

  int width, height;
  pyvlpre::Element element;
  Bytes memory;
  std::array<pyvlpre::PlaneView, 3> planes;
  std::optional<pyvlpre::YuvMatrix> matrix;
  std::vector<pyvlpre::Stage> stages;
  int64_t elements = 0;

 private:
  void make_source(Random& random);
  void add_stage(Random& random, int longest_side);
  void add_float_stage(Random& random, int longest_side);
  void add_output(Random& random, pyvlpre::Stage& stage, pyvlpre::Box window);
};

// A few cases of one element type, compiled for one back end.
template <typename Compiled>
class Batch {
 public:
  Batch(Random& random, int longest_side) {
    const pyvlpre::Element element = random.element();
    for (int n = random.between(1, 4); n > 0; --n) {
      Case& it = cases_.emplace_back(random, element, longest_side);
      programs_.emplace_back(it.width, it.height, element, it.stages);
      expected_.push_back(it.expected());
    }
  }

  template <typename Execute>
  void check(Execute execute) {
    std::vector<Bytes> tensors(cases_.size());
    std::vector<pyvlpre::Item> items;
    for (size_t i = 0; i < cases_.size(); ++i) {
      tensors[i] = cases_[i].blank_tensor();
      items.push_back(cases_[i].item(programs_[i], tensors[i]));
    }
    execute(items);
    CHECK(tensors == expected_);
  }

 private:
  std::deque<Case> cases_;
  std::deque<Compiled> programs_;
  std::vector<Bytes> expected_;
};

}  // namespace testing
