#include "jpeg_huffman.h"

#include <algorithm>

namespace stoker::jpeg {
namespace {

Step step_of(int code_length, uint8_t symbol, bool is_dc) {
  constexpr int kSixteenZeros = 0xf0;
  const int zeros = symbol >> 4, size = symbol & 15;
  const bool is_valid =
      is_dc ? symbol <= kLongestDcMagnitude
            : size <= kLongestAcMagnitude && (size || !zeros || symbol == kSixteenZeros);
  if (!is_valid) return kInvalidStep;
  const uint8_t length = code_length + size, advance = symbol ? zeros + 1 : Step::kEndOfBlock;
  return {length, advance, length, advance, 0, static_cast<uint16_t>((1 << size) - 1)};
}

// Whole steps are moved as words, which the compiler vectorises. No field carries into the next.
uint64_t word(Step step) { return std::bit_cast<uint64_t>(step); }

}  // namespace

bool Codes::assign(CodeLengths lengths, bool is_dc) {
  limits_[0] = totals_[0] = 0;
  for (int length = 1; length <= kLongestCode; ++length) {
    const int count = lengths.counts[length - 1];
    limits_[length] = limits_[length - 1] + (count << (kLongestCode - length));
    totals_[length] = totals_[length - 1] + count;
    // The code of all ones is reserved.
    if (limits_[length] >= 1 << kLongestCode || totals_[length] > std::ssize(steps_)) return false;
    for (int i = totals_[length - 1]; i < totals_[length]; ++i) {
      steps_[i] = step_of(length, lengths.symbols[i], is_dc);
    }
  }
  return true;
}

void Codes::fill(Step* lookup, int width) const {
  Step* next = lookup;
  for (int length = 1; length <= width; ++length) {
    for (int i = totals_[length - 1]; i < totals_[length]; ++i) {
      next = std::fill_n(next, 1 << (width - length), steps_[i]);
    }
  }
  std::fill(next, lookup + (1 << width), Step{});
}

bool DcTable::build(CodeLengths lengths) {
  if (!assign(lengths, true)) return false;
  fill(lookup.data(), kWidth);
  return true;
}

bool AcTable::build(CodeLengths lengths) {
  if (!assign(lengths, false)) return false;
  fill(lookup.data(), kWidth);
  // Each value of each short symbol is then paired with every code that fits behind it.
  Step* next = lookup.data();
  for (int length = 1; length < kWidth; ++length) {
    for (int i = totals_[length - 1]; i < totals_[length]; ++i) {
      Step first = steps_[i];
      const int left = kWidth - first.length, mask = first.mask;
      const bool can_pair = left > 0 && first.advance < Step::kInvalid;
      first.mask = 0;
      for (int magnitude = 0; can_pair && magnitude <= mask; ++magnitude) {
        first.first_value = kValues[mask + magnitude];
        pair(first, next + (magnitude << left), left);
      }
      next += 1 << (kWidth - length);
    }
  }
  return true;
}

void AcTable::pair(Step first, Step* next, int width) const {
  for (int length = 1; length <= width; ++length) {
    for (int i = totals_[length - 1]; i < totals_[length]; ++i) {
      const Step second{steps_[i].length, steps_[i].advance, 0, 0, 0, steps_[i].mask};
      next =
          std::fill_n(next, 1 << (width - length), std::bit_cast<Step>(word(first) + word(second)));
    }
  }
}

}  // namespace stoker::jpeg
