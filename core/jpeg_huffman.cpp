#include "jpeg_huffman.h"

#include <algorithm>

namespace stoker::jpeg {
namespace {

constexpr Step kUnknownStep{0, Step::kUnknown, 0, 0, 0};

Step step_of(int code_length, uint8_t symbol, bool is_dc) {
  constexpr int kSixteenZeros = 0xf0;
  const int zeros = symbol >> 4, size = symbol & 15;
  const bool is_valid =
      is_dc ? symbol <= kLongestDcMagnitude
            : size <= kLongestAcMagnitude && (size || !zeros || symbol == kSixteenZeros);
  if (!is_valid) return kUnknownStep;
  const uint8_t length = code_length + size, advance = zeros + 1;
  const uint16_t mask = (1 << size) - 1;
  return {length, symbol ? advance : Step::kEndOfBlock, advance, 0, mask};
}

// The second symbols of steps: a lookup for each number n of bits left over, from entry 1 << n on.
struct Seconds {
  explicit Seconds(const Codes& codes) {
    for (int width = 0; width < AcTable::kWidth; ++width) {
      int next = 1 << width;
      codes.for_each(width, [&](Step step, int count) {
        for (const int end = next + count; next < end; ++next) {
          lengths[next] = step.length;
          advances[next] = step.advance;
          masks[next] = step.mask;
        }
      });
      counts[width] = next - (1 << width);
    }
  }

  // Pairs each value of `first`, whose entries begin at `at`, with the codes that fit behind it.
  void append_to(Step first, AcTable& table, int at) const {
    if (first.advance >= Step::kUnknown || first.mask > INT8_MAX) return;
    const int left = AcTable::kWidth - first.length;
    if (left <= 0 || !counts[left]) return;
    const int count = counts[left], from = 1 << left;
    for (int magnitude = 0; magnitude <= first.mask; ++magnitude, at += 1 << left) {
      const int8_t value = kValues[first.mask + magnitude];
      for (int i = 0; i < count; ++i) {
        table.lengths[at + i] = first.length + lengths[from + i];
        table.advances[at + i] = first.advance + advances[from + i];
        table.packed[at + i] = AcTable::pack(first.first_advance, value, masks[from + i]);
      }
    }
  }

  std::array<uint8_t, 1 << AcTable::kWidth> lengths, advances;
  std::array<uint16_t, 1 << AcTable::kWidth> masks;
  // How many of a lookup's entries have a code. They come first.
  std::array<int, AcTable::kWidth> counts;
};

}  // namespace

void Codes::assign(Bytes definition, bool is_dc) {
  limits_[0] = totals_[0] = 0;
  for (int length = 1; length <= kLongestCode; ++length) {
    const int count = definition[length - 1];
    limits_[length] = limits_[length - 1] + (count << (kLongestCode - length));
    totals_[length] = totals_[length - 1] + count;
    for (int i = totals_[length - 1]; i < totals_[length]; ++i) {
      steps_[i] = step_of(length, definition[kLongestCode + i], is_dc);
    }
  }
}

Step Codes::search(uint64_t bits) const {
  const int code = bits >> (64 - kLongestCode);
  int shorter = 0;
  for (int length = 1; length <= kLongestCode; ++length) shorter += code >= limits_[length];
  if (shorter == kLongestCode) return kUnknownStep;
  return steps_[totals_[shorter] + ((code - limits_[shorter]) >> (kLongestCode - 1 - shorter))];
}

void DcTable::build(Bytes definition) {
  codes.assign(definition, true);
  auto next = steps.begin();
  codes.for_each(kWidth, [&](Step step, int count) { next = std::fill_n(next, count, step); });
  std::fill(next, steps.end(), kUnknownStep);
}

void AcTable::build(Bytes definition) {
  codes.assign(definition, false);
  const Seconds seconds(codes);
  int at = 0;
  codes.for_each(kWidth, [&](Step first, int count) {
    std::fill_n(&lengths[at], count, first.length);
    std::fill_n(&advances[at], count, first.advance);
    std::fill_n(&packed[at], count, pack(first.first_advance, 0, first.mask));
    seconds.append_to(first, *this, at);
    at += count;
  });
  std::fill(advances.begin() + at, advances.end(), Step::kUnknown);
}

}  // namespace stoker::jpeg
