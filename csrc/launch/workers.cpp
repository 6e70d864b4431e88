#include "launch/workers.h"

#include <pthread.h>
#include <sched.h>

#include <condition_variable>
#include <mutex>
#include <thread>

namespace jitkit::cpu {
namespace {

// Serves one launch at a time; a launch that finds it taken runs on its caller alone.
class Pool {
 public:
  void run(unsigned helpers, const std::function<void()>& work) {
    std::unique_lock lock(mutex_);
    if (work_) {
      lock.unlock();
      return work();
    }
    for (; threads_ < helpers; ++threads_) std::thread([this] { serve(); }).detach();
    work_ = &work;
    wanted_ = helpers;
    lock.unlock();
    posted_.notify_all();
    work();
    lock.lock();
    wanted_ = 0;
    finished_.wait(lock, [this] { return running_ == 0; });
    work_ = nullptr;
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      posted_.wait(lock, [this] { return wanted_ > 0; });
      --wanted_;
      ++running_;
      lock.unlock();
      (*work_)();
      lock.lock();
      if (--running_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_, finished_;
  const std::function<void()>* work_ = nullptr;
  unsigned threads_ = 0, wanted_ = 0, running_ = 0;
};

// Never destroyed, since its threads never end. A forked child has none of them and starts anew.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

unsigned thread_count() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return std::thread::hardware_concurrency();
  return CPU_COUNT(&allowed);
}

void run_together(unsigned helpers, const std::function<void()>& work) { pool->run(helpers, work); }

}  // namespace jitkit::cpu
