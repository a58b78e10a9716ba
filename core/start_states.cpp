#include "start_states.h"

#include <algorithm>
#include <stdexcept>

#include "kernels.h"

namespace stoker {

StartStates::StartStates(std::optional<KeyTail> key_tail)
    : key_tail_(std::move(key_tail)), states_(kSeedsInBlock) {
  if (key_tail_ && key_tail_->size() >= kTwisterWords) {
    throw std::invalid_argument("the key is longer than the state");
  }
}

void StartStates::assign(std::span<const uint32_t> seeds) {
  seeds_.assign(seeds.begin(), seeds.end());
  block_.reset();
}

const TwisterWords& StartStates::at(size_t row) {
  if (row >= seeds_.size()) throw std::out_of_range("there is no seed in this row");
  if (const size_t block = row / kSeedsInBlock; block_ != block) {
    const size_t first = block * kSeedsInBlock;
    std::array<uint32_t, kSeedsInBlock> seeds{};
    std::copy_n(&seeds_[first], std::min(kSeedsInBlock, seeds_.size() - first), seeds.begin());
    kernels().seed_twisters(seeds.data(), key_tail_ ? &*key_tail_ : nullptr, states_.data());
    block_ = block;
  }
  return states_[row % kSeedsInBlock];
}

}  // namespace stoker
