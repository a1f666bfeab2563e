// Just enough of a test runner to build with any sanitizer or cross compiler.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace testing {

struct Test {
  const char* name;
  void (*run)();
};

inline std::vector<Test>& tests() {
  static std::vector<Test> registered;
  return registered;
}

template <typename Error, typename Action>
bool throws(Action action) {
  try {
    action();
  } catch (const Error&) {
    return true;
  }
  return false;
}

}  // namespace testing

#define TEST(name)                                                                        \
  static void name();                                                                     \
  static const bool name##_is_listed = (testing::tests().push_back({#name, name}), true); \
  static void name()

#define CHECK(...)    \
  if (!(__VA_ARGS__)) \
  throw std::runtime_error(__FILE__ ":" + std::to_string(__LINE__) + ": " #__VA_ARGS__)
