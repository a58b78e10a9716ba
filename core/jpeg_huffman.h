// The Huffman codes of a baseline JPEG, and the tables that they are looked up in.
#pragma once

#include <cstddef>

#include "digest.h"
#include "jpeg_dct.h"

namespace stoker::jpeg {

constexpr int kLongestCode = 16, kMostSymbols = 256, kTableSlots = 4;
constexpr int kLongestDcMagnitude = 11, kLongestAcMagnitude = 10;

// What the next bits mean: one symbol or two. The value of the first of two is given here. The
// last one's is cut out of the stream, so only its code has to fit a lookup.
struct alignas(8) Step {
  // Advances that stay distinct when a place in the block and a first symbol's are added.
  static constexpr uint8_t kUnknown = 64, kEndOfBlock = 160;

  uint8_t length;
  // The way along the zigzag: in all, and up to the first coefficient.
  uint8_t advance, first_advance;
  int8_t first_value;
  // Selects the last symbol's magnitude from the step's bits.
  uint16_t mask;
};

// The number that a magnitude stands for, at [mask + magnitude].
inline constexpr auto kValues = [] {
  std::array<int16_t, 2 << kLongestDcMagnitude> values{};
  for (int mask = 0; mask < 1 << kLongestDcMagnitude; mask = 2 * mask + 1) {
    for (int bits = 0; bits <= mask; ++bits) {
      values[mask + bits] = 2 * bits > mask ? bits : bits - mask;
    }
  }
  return values;
}();

// A step for each symbol, in the order of the codes.
class Codes {
 public:
  // `definition` is a prefix code as a file gives it: how many codes have each length from 1 on,
  // and then their symbols.
  void assign(Bytes definition, bool is_dc);
  // The symbol at the top of `bits`. Its advance is kUnknown if there is no valid one.
  Step search(uint64_t bits) const;
  // Visits each symbol whose code fits a lookup by `width` bits, with the entries that it takes.
  void for_each(int width, auto visit) const {
    for (int length = 1; length <= width; ++length) {
      for (int i = totals_[length - 1]; i < totals_[length]; ++i) {
        visit(steps_[i], 1 << (width - length));
      }
    }
  }

 private:
  // By length: the first code that is too large, aligned to 16 bits; how many codes are no longer.
  std::array<int, kLongestCode + 1> limits_, totals_;
  std::array<Step, kMostSymbols> steps_;
};

struct DcTable {
  static constexpr int kWidth = 8;
  void build(Bytes definition);

  std::array<Step, 1 << kWidth> steps;
  Codes codes;
};

// The fields of a step lie apart: bytes load a cycle sooner, and skipping needs only those two.
struct AcTable {
  static constexpr int kWidth = 11;
  void build(Bytes definition);

  // The fields that only storing needs, packed for one load.
  static uint32_t pack(uint8_t first_advance, int8_t first_value, uint16_t mask) {
    return first_advance | static_cast<uint8_t>(first_value) << 8 | mask << 16;
  }
  Step operator[](size_t i) const {
    const uint32_t rest = packed[i];
    return {lengths[i], advances[i], static_cast<uint8_t>(rest), static_cast<int8_t>(rest >> 8),
            static_cast<uint16_t>(rest >> 16)};
  }

  std::array<uint8_t, 1 << kWidth> lengths, advances;
  std::array<uint32_t, 1 << kWidth> packed;
  Codes codes;
};

}  // namespace stoker::jpeg
