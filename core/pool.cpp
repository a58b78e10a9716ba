#include "pool.h"

#include <algorithm>
#include <stdexcept>

#include "platform.h"

namespace stoker {

Pool::Pool(int threads, size_t memory)
    : shared_(std::make_unique<Shared>(threads, memory)), owner_(platform::process_id()) {
  if (threads < 1) throw std::invalid_argument("a pool needs at least one thread");
  try {
    for (int i = 0; i < threads; ++i) shared_->threads.emplace_back(&Pool::work, this);
  } catch (...) {
    close();
    throw;
  }
}

Pool::~Pool() {
  close();
  if (inherited()) static_cast<void>(shared_.release());
}

bool Pool::inherited() const { return platform::process_id() != owner_; }

std::unique_lock<std::mutex> Pool::lock_in_own_process() {
  if (inherited()) {
    throw std::runtime_error(
        "this pass was started before the process forked, and its threads stayed in the parent. "
        "Call iter(loader) again in this process.");
  }
  std::unique_lock lock(shared_->mutex);
  if (shared_->closing) throw std::runtime_error("the pool is closed");
  return lock;
}

void Pool::submit(Loop& loop, bool urgent) {
  auto lock = lock_in_own_process();
  if (loop.finished()) return;
  urgent ? shared_->queue.push_front(&loop) : shared_->queue.push_back(&loop);
  lock.unlock();
  shared_->work_arrived.notify_one();
}

bool Pool::wait(const Loop& loop, std::chrono::duration<double> patience) {
  auto lock = lock_in_own_process();
  return shared_->loop_finished.wait_for(lock, patience, [&] { return loop.finished(); });
}

void Pool::cancel(Loop& loop) noexcept {
  if (inherited()) return;
  std::unique_lock lock(shared_->mutex);
  if (loop.next != loop.end) std::erase(shared_->queue, &loop);
  loop.next = loop.end;
  shared_->loop_finished.wait(lock, [&] { return loop.finished(); });
}

void Pool::close() noexcept {
  if (inherited()) return;
  std::vector<std::thread> threads;
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->closing = true;
    threads.swap(shared_->threads);
  }
  shared_->work_arrived.notify_all();
  for (std::thread& thread : threads) thread.join();
}

void Pool::work() {
  platform::become_background_thread();
  Shared& shared = *shared_;
  Scratch scratch;
  std::unique_lock lock(shared.mutex);
  while (true) {
    shared.work_arrived.wait(lock, [&] { return shared.closing || !shared.queue.empty(); });
    if (shared.closing) return;
    Loop& loop = *shared.queue.front();
    const size_t begin = loop.next, end = std::min(begin + loop.grain, loop.end);
    loop.next = end;
    ++loop.running;
    if (end == loop.end) shared.queue.pop_front();
    const bool more = !shared.queue.empty();
    lock.unlock();
    // Each thread wakes the next, so a short loop does not rouse the whole pool.
    if (more) shared.work_arrived.notify_one();
    for (size_t row = begin; row < end; ++row) loop.body(row, scratch);
    scratch.free_above(shared.budget.share());
    lock.lock();
    --loop.running;
    if (loop.finished()) shared.loop_finished.notify_all();
  }
}

}  // namespace stoker
