// A bound on the working memory that threads use at once.
#pragma once

#include <condition_variable>
#include <mutex>

#include "image.h"

namespace stoker {

// A thread may always use its even share, so ordinary images take no lock. Larger ones wait until
// they fit into the total together, and one that exceeds it runs alone.
class Budget {
 public:
  Budget(size_t total, int threads) : total_(total), share_(total / std::max(threads, 1)) {}

  size_t share() const { return share_; }

  class Claim {
   public:
    Claim(Budget* budget, size_t bytes, Scratch& scratch)
        : budget_(budget && bytes > budget->share_ ? budget : nullptr),
          bytes_(bytes),
          scratch_(scratch) {
      if (!budget_) return;
      std::unique_lock lock(budget_->mutex_);
      budget_->returned_.wait(
          lock, [&] { return !budget_->used_ || budget_->used_ + bytes_ <= budget_->total_; });
      budget_->used_ += bytes_;
    }
    Claim(const Claim&) = delete;
    ~Claim() {
      if (!budget_) return;
      scratch_.free_above(budget_->share_);
      const std::lock_guard lock(budget_->mutex_);
      budget_->used_ -= bytes_;
      budget_->returned_.notify_all();
    }

   private:
    Budget* budget_;
    size_t bytes_;
    Scratch& scratch_;
  };

 private:
  size_t total_, share_, used_ = 0;
  std::mutex mutex_;
  std::condition_variable returned_;
};

}  // namespace stoker
