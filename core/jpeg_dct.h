// What every form of the inverse DCT shares: the layout of its input, its factors and its limits.
// The arithmetic is that of libjpeg's accurate integer method, with the factors multiplied out.
#pragma once

#include <array>
#include <cstdint>

namespace stoker::jpeg {

constexpr int kBlockSide = 8;
constexpr int kBlockSize = kBlockSide * kBlockSide;

// Two blocks that lie side by side, interleaved in runs of eight so that a vector holds both.
struct alignas(32) BlockPair {
  static constexpr int kSecond = 8;

  // Where the first block keeps a coefficient. Rows and columns both go 0, 2, 1, 3, 4, 6, 5, 7, and
  // a run is two rows of four columns: so neighbours are what one multiply-add takes, and the first
  // two runs are the low frequencies.
  static constexpr int place(int row, int column) {
    const auto rank = [](int i) { return (i & 4) | (i & 1) << 1 | (i >> 1 & 1); };
    const int r = rank(row), c = rank(column), run = c / 4 * 4 + r / 2;
    return run * 2 * kSecond + c % 4 * 2 + r % 2;
  }

  std::array<int16_t, 2 * kBlockSize> values;
};

// Where each coefficient goes, in the order of the file.
inline constexpr auto kZigzag = [] {
  std::array<uint8_t, kBlockSize> places{};
  int count = 0;
  for (int diagonal = 0; diagonal < 2 * kBlockSide - 1; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
      if (row < kBlockSide && column < kBlockSide) places[count++] = BlockPair::place(row, column);
    }
  }
  return places;
}();

// Sample i of a line is the sum of kBasis[i][k] times frequency k. Sample 7 - i is the same with
// the odd frequencies negated.
inline constexpr int16_t kBasis[kBlockSide / 2][kBlockSide] = {
    {8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
    {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
    {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
    {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363},
};

// Columns are transformed first and then rows, each rounded to this many bits fewer.
constexpr int kColumnShift = 11, kRowShift = 18;

// Past these bounds, on a dequantised coefficient and on a sample before 128 is added, libjpeg's
// plain code and its vector code overflow differently. No encoder of 8-bit pixels goes that far.
constexpr int kCoefficientBound = 1 << 14, kSampleBound = 1 << 9;

}  // namespace stoker::jpeg
