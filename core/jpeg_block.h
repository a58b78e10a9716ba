// Reading one block of a baseline JPEG. Decoding spends half its time here.
#pragma once

#include <bit>
#include <cstring>

#include "jpeg_huffman.h"
#include "jpeg_index.h"

namespace stoker::jpeg {

static_assert(std::endian::native == std::endian::little);

// Reading a block, however broken, loads no further than this past the end of the one before.
constexpr size_t kMostBlockBytes = kBlockSize * (kLongestCode + kLongestDcMagnitude) / 8 + 16;

// Side by side, both tables are reached from one register, and x86-64 has none to spare here.
struct Lookups {
  decltype(kZigzag) zigzag = kZigzag;
  decltype(kValues) values = kValues;
};
inline constexpr Lookups kLookups{};

// Reads unstuffed bytes. Without kStore, AC coefficients are passed over and `block` is not used.
template <bool kStore>
class BlockReader {
 public:
  // `position` counts bits from `data`.
  BlockReader(const uint8_t* data, size_t position) : next_(data + position / 8) {
    refill();
    consume(position % 8);
  }

  size_t position(const uint8_t* data) const { return 8 * (next_ - data) - count_; }
  // The first byte that has not been taken in. It is at most eight past the position.
  const uint8_t* next_byte() const { return next_; }

  // Adds the block's difference to `dc`, and fills in `block`, which must be zeroed. False if the
  // bits make no regular block.
  [[gnu::always_inline]] bool read(const DcTable& dc_table, const AcTable& ac_table, int& dc,
                                   int16_t* block) {
    Step step = dc_table.steps[bits_ >> (64 - DcTable::kWidth)];
    refill();
    if (step.advance != Step::kUnknown) [[likely]] {
      dc += last_value(step, consume(step.length));
    } else {
      step = dc_table.codes.search(bits_);
      if (step.advance == Step::kUnknown) return false;
      dc += last_value(step, consume(step.length));
      refill();
    }
    if (kStore) block[0] = static_cast<int16_t>(dc);
    return SeekPoint::holds(dc) && read_ac(ac_table, block);
  }

 private:
  static constexpr size_t kRefilledBits = 56;
  // Places along the zigzag count up to zero, so that a sum's sign tells whether it is too far.
  static constexpr ptrdiff_t kFirstPlace = 1 - kBlockSize;
  // A refill lasts for two steps and one more lookup, so that lookup need not wait for the next.
  static_assert(2 * (AcTable::kWidth + kLongestAcMagnitude) + AcTable::kWidth <= kRefilledBits);
  static_assert(DcTable::kWidth + kLongestDcMagnitude <= AcTable::kWidth + kLongestAcMagnitude);

  // Each round begins one step after a refill.
  [[gnu::always_inline]] bool read_ac(const AcTable& table, int16_t* block) {
    for (ptrdiff_t place = kFirstPlace; place < 0;) {
      size_t index = bits_ >> (64 - AcTable::kWidth), length = length_at(table, index);
      // One test finds the block's end, a code that is too long, and a run that goes too far.
      if (place + table.advances[index] < 0) [[likely]] {
        take(table[index], length, place, block);
        index = bits_ >> (64 - AcTable::kWidth);
        length = length_at(table, index);
        refill();
        if (place + table.advances[index] < 0) [[likely]] {
          take(table[index], length, place, block);
          continue;
        }
      }
      Step step = table[index];
      // A full block has no end mark, and what follows its last symbol belongs to another table.
      const ptrdiff_t last = place + step.advance - Step::kEndOfBlock;
      if (last < kFirstPlace || last >= 0) [[unlikely]] {
        refill();
        step = table.codes.search(bits_);
        length = step.length;
        if (step.advance != Step::kEndOfBlock) {
          if (place + step.advance > 0) return false;
          take(step, length, place, block);
          refill();
          continue;
        }
      }
      if (kStore) at(block, place + step.first_advance) = step.first_value;
      consume(length);
      break;
    }
    return true;
  }

  // The next lookup waits for the length alone, so the compiler must put no other load before it.
  static size_t length_at(const AcTable& table, size_t index) {
    size_t length = table.lengths[index];
    __asm__ volatile("" : "+r"(length)::"memory");
    return length;
  }

  [[gnu::always_inline]] void take(Step step, size_t length, ptrdiff_t& place, int16_t* block) {
    const uint64_t bits = consume(length);
    if (kStore) at(block, place + step.first_advance) = step.first_value;
    place += step.advance;
    if (kStore) at(block, place) = last_value(step, bits);
  }

  // The address is known since the last refill, so the load does not wait for the steps between.
  void refill() {
    uint64_t word;
    std::memcpy(&word, next_, sizeof word);
    bits_ |= __builtin_bswap64(word) >> count_;
    next_ += (count_ ^ 63) / 8;
    count_ |= kRefilledBits;
  }

  // Returns a word that ends in the consumed bits. With std::rotl, GCC would mask the length first.
  uint64_t consume(size_t length) {
    const uint64_t rotated = bits_ << (length & 63) | bits_ >> (-length & 63);
    bits_ <<= length;
    count_ -= length;
    return rotated;
  }

  static int16_t& at(int16_t* block, ptrdiff_t place) {
    return block[kLookups.zigzag[place - kFirstPlace]];
  }

  static int16_t last_value(Step step, uint64_t bits) {
    return kLookups.values[step.mask + (bits & step.mask)];
  }

  const uint8_t* next_;
  // The top `count_` bits come just before `next_`. Those below are zero, or those that follow.
  uint64_t bits_ = 0;
  size_t count_ = 0;
};

}  // namespace stoker::jpeg
