// A thread pool for loops. Its threads never touch Python.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "budget.h"

namespace stoker {

// body(row) for each row in [next, end), handed to threads `grain` rows at a time.
struct Loop {
  std::function<void(size_t, Scratch&)> body;
  size_t next = 0, end = 0, grain = 1;
  int running = 0;
  bool finished() const { return next == end && running == 0; }
};

// A forked child inherits the pool without its threads, and perhaps with its lock held. There,
// submitting and waiting throw, and cleaning up touches nothing.
class Pool {
 public:
  // `memory` is the total of the threads' budget.
  Pool(int threads, size_t memory);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // `loop` must stay where it is until it has finished or been cancelled.
  void submit(Loop& loop, bool urgent);
  bool wait(const Loop& loop, std::chrono::duration<double> patience);
  // Drops the rows that have not begun and waits for the others.
  void cancel(Loop& loop) noexcept;
  // Ends the threads; loops that have not finished never will.
  void close() noexcept;
  Budget& budget() { return shared_->budget; }

 private:
  struct Shared {
    Shared(int count, size_t memory) : budget(memory, count) {}

    Budget budget;
    std::mutex mutex;
    std::condition_variable work_arrived, loop_finished;
    std::deque<Loop*> queue;
    std::vector<std::thread> threads;
    bool closing = false;
  };

  bool inherited() const;
  std::unique_lock<std::mutex> lock_in_own_process();
  void work();

  std::unique_ptr<Shared> shared_;
  int64_t owner_;
};

}  // namespace stoker
