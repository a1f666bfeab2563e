#include "cpu/pool.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace pyvlpre::cpu {
namespace {

// A thread holds one of `limit_` seats while it runs tasks. Callers are seated in order of arrival
// and before helpers, who stand up between tasks, so a small call does not wait out a large one.
class Pool {
 public:
  void run(size_t count, int threads, const std::function<void(size_t)>& task) {
    Job job{task, count};
    Lock lock(mutex_);
    if (std::exchange(limit_, threads) < threads) seat_freed_.notify_all();
    hire(static_cast<int>(std::min<size_t>(threads, count)) - 1);
    const size_t ticket = tickets_issued_++;
    seat_freed_.wait(lock, [&] { return ticket == tickets_served_ && seated_ < limit_; });
    ++tickets_served_;
    ++seated_;
    jobs_.push_back(&job);
    run_first(job, lock);
    while (job.next < job.count) run_one(job, claim(job), lock);
    --seated_;
    offer_seat();
    job.idle.wait(lock, [&] { return job.running == 0; });
    if (job.error) std::rethrow_exception(job.error);
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Job {
    const std::function<void(size_t)>& task;
    size_t count;
    size_t next = 0;
    int running = 0;
    std::exception_ptr error{};
    std::condition_variable idle{};
  };

  void hire(int helpers) {
    try {
      for (; helpers_ < helpers; ++helpers_) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {
      // The system allows no more threads. Callers finish their own jobs without them.
    }
  }

  bool callers_waiting() const { return tickets_served_ != tickets_issued_; }
  bool help_wanted() const { return !jobs_.empty() && seated_ < limit_ && !callers_waiting(); }

  void offer_seat() {
    if (callers_waiting()) {
      seat_freed_.notify_all();
    } else if (help_wanted()) {
      work_offered_.notify_one();
    }
  }

  size_t claim(Job& job) {
    if (job.next + 1 == job.count) jobs_.erase(std::find(jobs_.begin(), jobs_.end(), &job));
    return job.next++;
  }

  // Each thread that sits down wakes the next, so only as many wake as find work.
  void run_first(Job& job, Lock& lock) {
    const size_t index = claim(job);
    offer_seat();
    run_one(job, index, lock);
  }

  void run_one(Job& job, size_t index, Lock& lock) {
    if (job.error) return;
    ++job.running;
    lock.unlock();
    std::exception_ptr error;
    try {
      job.task(index);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (!job.error) job.error = std::move(error);
    if (--job.running == 0) job.idle.notify_one();
  }

  [[noreturn]] void help() {
    Lock lock(mutex_);
    for (;;) {
      work_offered_.wait(lock, [&] { return help_wanted(); });
      ++seated_;
      run_first(*jobs_.front(), lock);
      --seated_;
      if (callers_waiting()) seat_freed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable seat_freed_;
  std::condition_variable work_offered_;
  std::vector<Job*> jobs_;  // those with tasks not yet started
  int limit_ = 1;
  int seated_ = 0;
  int helpers_ = 0;
  size_t tickets_issued_ = 0;
  size_t tickets_served_ = 0;
};

// Never destroyed: helpers may be waiting on it at exit, and in a forked child its lock may be held
// by a thread that no longer exists.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

void parallel_for(size_t count, int threads, const std::function<void(size_t)>& task) {
  if (count > 0) pool->run(count, std::max(threads, 1), task);
}

}  // namespace pyvlpre::cpu
