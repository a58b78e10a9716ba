// The Huffman codes of a baseline JPEG: their lookup tables, and reading one block with them.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace stoker::jpeg {

static_assert(std::endian::native == std::endian::little);

constexpr int kBlockSide = 8;
constexpr int kBlockSize = kBlockSide * kBlockSide;
constexpr int kLongestCode = 16;
constexpr int kLongestDcMagnitude = 11, kLongestAcMagnitude = 10;
// Reading a block, however broken, looks no further ahead than this.
constexpr size_t kMostBlockBytes = kBlockSize * (kLongestCode + kLongestDcMagnitude) / 8 + 16;

// A table as the file gives it: the number of codes of each length from 1 to 16, and their symbols.
struct CodeLengths {
  const uint8_t* counts = nullptr;
  const uint8_t* symbols = nullptr;
};

// What the next bits mean: one coefficient or two. The first one's value is in the table. The last
// one's is cut out of the stream, so only its code has to fit the lookup.
struct alignas(8) Step {
  // Advances that no run of zeros can add up to.
  static constexpr uint8_t kEndOfBlock = 128, kInvalid = 64;

  // Of the whole step: its bits (zero if the lookup is too short), and its way along the zigzag.
  uint8_t length = 0, advance = 0;
  // The same up to the first coefficient, which may be the only one.
  uint8_t first_length = 0, first_advance = 0;
  int16_t first_value = 0;
  // Selects the last coefficient's magnitude from the step's bits.
  uint16_t mask = 0;
};

inline constexpr Step kInvalidStep{1, Step::kInvalid, 1, Step::kInvalid};

class Codes {
 public:
  // The step for the symbol at the top of `bits`, whose code has at least `length` bits.
  const Step* search(uint64_t bits, int length) const {
    const uint32_t code = bits >> (64 - kLongestCode);
    while (length <= kLongestCode && code >= limits_[length]) ++length;
    if (length > kLongestCode) return &kInvalidStep;
    return &steps_[totals_[length - 1] + ((code - limits_[length - 1]) >> (kLongestCode - length))];
  }

 protected:
  // False unless the lengths make a prefix code.
  bool assign(CodeLengths lengths, bool is_dc);
  // A lookup of single symbols by `width` bits.
  void fill(Step* lookup, int width) const;

  // By length: the first code that is too large, aligned to 16 bits; how many codes are no longer.
  std::array<uint32_t, kLongestCode + 1> limits_;
  std::array<int, kLongestCode + 1> totals_;
  std::array<Step, 256> steps_;
};

struct DcTable : Codes {
  static constexpr int kWidth = 8;
  bool build(CodeLengths lengths);
  std::array<Step, 1 << kWidth> lookup;
};

struct AcTable : Codes {
  static constexpr int kWidth = 10;
  bool build(CodeLengths lengths);
  std::array<Step, 1 << kWidth> lookup;

 private:
  void pair(Step first, Step* next, int width) const;
};

// The number that a magnitude stands for, at [mask + magnitude].
inline constexpr auto kValues = [] {
  std::array<int16_t, 2 << kLongestDcMagnitude> values{};
  for (int mask = 0; mask < 1 << kLongestDcMagnitude; mask = 2 * mask + 1) {
    for (int bits = 0; bits <= mask; ++bits)
      values[mask + bits] = 2 * bits > mask ? bits : bits - mask;
  }
  return values;
}();

// Where each place along the zigzag is in a block. Those past its end go to the DC coefficient,
// which is written last, so that no store needs a test.
inline constexpr auto kZigzag = [] {
  std::array<uint8_t, 256> places{};
  int count = 0;
  for (int diagonal = 0; diagonal < 2 * kBlockSide - 1; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
      if (row < kBlockSide && column < kBlockSide) places[count++] = row * kBlockSide + column;
    }
  }
  return places;
}();

// Reads blocks from unstuffed bytes. The caller sees to it that kMostBlockBytes can be read.
class BlockReader {
 public:
  BlockReader(const uint8_t* data, size_t position) : data_(data), position_(position) { refill(); }

  size_t position() const { return position_; }

  // Adds the block's difference to `dc`. With kStore, also fills in `block`, which must be zeroed.
  // False if the bits make no regular block.
  template <bool kStore>
  [[gnu::always_inline]] bool read(const DcTable& dc_table, const AcTable& ac_table, int& dc,
                                   int16_t* block) {
    const Step* step = look_up<true>(dc_table);
    if (step->advance == Step::kInvalid) return false;
    consume(step->length);
    dc += last_value(*step);
    size_t place = 0;
    // A refill lasts for two steps and the lookup after them.
    while (take<kStore>(*(step = look_up<true>(ac_table)), place, block) &&
           take<kStore>(*(step = look_up<false>(ac_table)), place, block)) {
    }
    if (kStore) block[0] = static_cast<int16_t>(dc);
    // A full block has no end mark, so a step's second symbol may belong to the next block.
    const size_t first_place = place - step->advance + step->first_advance;
    if (first_place == kLastPlace) {
      const int excess = step->length - step->first_length;
      position_ -= excess;
      bits_ = std::rotr(bits_, excess);
      return true;
    }
    return place == kLastPlace ||
           (place >= Step::kEndOfBlock && (first_place < kLastPlace || first_place == place));
  }

 private:
  static constexpr size_t kLastPlace = kBlockSize - 1;

  void refill() {
    std::memcpy(&bits_, data_ + position_ / 8, sizeof bits_);
    bits_ = __builtin_bswap64(bits_) << position_ % 8;
  }

  // Rotating leaves the step's own bits at the bottom, where its magnitude is wanted.
  void consume(int length) {
    bits_ = std::rotl(bits_, length);
    position_ += length;
  }

  int last_value(const Step& step) const { return kValues[step.mask + (bits_ & step.mask)]; }

  // The lookup uses the bits left over, so it does not wait for the refill.
  template <bool kRefill, typename Table>
  [[gnu::always_inline]] const Step* look_up(const Table& table) {
    const Step* step = &table.lookup[bits_ >> (64 - Table::kWidth)];
    if (kRefill) refill();
    if (step->length) [[likely]]
      return step;
    refill();
    return table.search(bits_, Table::kWidth + 1);
  }

  // False at the block's end.
  template <bool kStore>
  [[gnu::always_inline]] bool take(const Step& step, size_t& place, int16_t* block) {
    consume(step.length);
    if (kStore) block[kZigzag[place + step.first_advance]] = step.first_value;
    place += step.advance;
    if (kStore) block[kZigzag[place]] = static_cast<int16_t>(last_value(step));
    return place < kLastPlace;
  }

  const uint8_t* data_;
  size_t position_;
  uint64_t bits_;
};

}  // namespace stoker::jpeg
