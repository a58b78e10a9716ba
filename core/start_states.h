// The states in which Mersenne Twisters start, for a list of seeds.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace stoker {

constexpr size_t kTwisterWords = 624;
// This many seeds hide the latency of a vector multiplication, and their states stay in the cache.
constexpr size_t kSeedsInBlock = 32;

using TwisterWords = std::array<uint32_t, kTwisterWords>;
// Python seeds with a key of one or more words. The seed is the first, and these are the others.
using KeyTail = std::vector<uint32_t>;

// It computes a block of states when one of them is asked for, and keeps only that block.
class StartStates {
 public:
  // Without a tail, not even an empty one, a seed is a plain number as in torch and NumPy.
  explicit StartStates(std::optional<KeyTail> key_tail);

  void assign(std::span<const uint32_t> seeds);
  std::span<const uint32_t> seeds() const { return seeds_; }
  const TwisterWords& at(size_t row);

 private:
  std::optional<KeyTail> key_tail_;
  std::vector<uint32_t> seeds_;
  std::optional<size_t> block_;
  std::vector<TwisterWords> states_;
};

}  // namespace stoker
