#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "cpu/pool.h"
#include "testing.h"

using pyvlpre::cpu::parallel_for;

namespace {

// Returns only if `threads` tasks run at the same moment.
void meet(int threads) {
  std::atomic<int> arrived{0};
  parallel_for(threads, threads, [&](size_t) {
    ++arrived;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (arrived < threads) {
      CHECK(std::chrono::steady_clock::now() < deadline);
      std::this_thread::yield();
    }
  });
}

}  // namespace

TEST(all_threads_take_part) {
  for (int threads : {1, 6, 2, 16, 64}) meet(threads);
}

TEST(calling_threads_share_the_seats) {
  constexpr int kSeats = 3;
  std::atomic<int> running{0}, crowded{0}, miscounted{0};
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 16; ++caller) {
    callers.emplace_back([&] {
      for (size_t count = 0; count < 25; ++count) {
        std::vector<int> visits(count);
        parallel_for(count, kSeats, [&](size_t i) {
          crowded += ++running > kSeats;
          std::this_thread::sleep_for(std::chrono::microseconds(20));
          ++visits[i];
          --running;
        });
        miscounted += visits != std::vector<int>(count, 1);
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK(crowded == 0 && miscounted == 0);
}

TEST(an_exception_crosses_threads_and_leaves_the_pool_whole) {
  CHECK(testing::throws<std::out_of_range>([] {
    parallel_for(100, 4, [](size_t i) {
      if (i % 7 == 6) throw std::out_of_range("seven");
    });
  }));
  meet(4);
}

TEST(a_forked_child_gets_its_own_pool) {
  meet(4);
  const pid_t child = fork();
  if (child == 0) _exit(testing::throws<std::exception>([] { meet(4); }));
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  meet(4);
}
