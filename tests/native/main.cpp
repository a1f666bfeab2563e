// Runs the tests whose names contain the first argument, or all of them.
#include <cstdio>
#include <cstring>

#include "testing.h"

int main(int argc, char** argv) {
  int passed = 0, failed = 0;
  for (const testing::Test& test : testing::tests()) {
    if (argc > 1 && !std::strstr(test.name, argv[1])) continue;
    try {
      test.run();
      ++passed;
    } catch (const std::exception& error) {
      std::printf("FAILED %s: %s\n", test.name, error.what());
      ++failed;
    }
  }
  std::printf("native: %d passed, %d failed\n", passed, failed);
  return failed || !passed;
}
