// Reading one block of a baseline JPEG. Decoding spends half its time here.
#pragma once

#include <bit>
#include <cstring>

#include "jpeg_huffman.h"

namespace stoker::jpeg {

static_assert(std::endian::native == std::endian::little);

// Reading a block, however broken, looks no further ahead than this.
constexpr size_t kMostBlockBytes = kBlockSize * (kLongestCode + kLongestDcMagnitude) / 8 + 16;

// Reads unstuffed bytes. Without kStore, AC coefficients are passed over and `block` is not used.
template <bool kStore>
class BlockReader {
 public:
  BlockReader(const uint8_t* data, size_t position) : data_(data), position_(position) { refill(); }

  // In bits.
  size_t position() const { return position_; }

  // Adds the block's difference to `dc`, and fills in `block`, which must be zeroed. False if the
  // bits make no regular block.
  [[gnu::always_inline]] bool read(const DcTable& dc_table, const AcTable& ac_table, int& dc,
                                   int16_t* block) {
    Step step = dc_table.steps[bits_ >> (64 - DcTable::kWidth)];
    refill();
    if (step.advance == Step::kUnknown) [[unlikely]] {
      step = dc_table.codes.search(bits_);
      if (step.advance == Step::kUnknown) return false;
    }
    consume(step.length);
    dc += last_value(step);
    if (kStore) block[0] = static_cast<int16_t>(dc);
    return read_ac(ac_table, block);
  }

 private:
  static constexpr size_t kLastPlace = kBlockSize - 1;
  // A refill lasts for two steps and one more lookup, so that lookup need not wait for the next.
  static_assert(2 * (AcTable::kWidth + kLongestAcMagnitude) + AcTable::kWidth <= 64 - 7);

  [[gnu::always_inline]] bool read_ac(const AcTable& table, int16_t* block) {
    for (size_t place = 0; place < kLastPlace;) {
      size_t index = bits_ >> (64 - AcTable::kWidth);
      refill();
      // One test finds the block's end, a code that is too long, and a run that goes too far.
      if (place + table.advances[index] < kLastPlace) [[likely]] {
        take(table[index], place, block);
        index = bits_ >> (64 - AcTable::kWidth);
        if (place + table.advances[index] < kLastPlace) [[likely]] {
          take(table[index], place, block);
          continue;
        }
      }
      Step step = table[index];
      // A full block has no end mark, and what follows its last symbol belongs to another table.
      if (place + step.advance - Step::kEndOfBlock >= kLastPlace) [[unlikely]] {
        refill();
        step = table.codes.search(bits_);
        if (step.advance != Step::kEndOfBlock) {
          if (place + step.advance > kLastPlace) return false;
          take(step, place, block);
          continue;
        }
      }
      if (kStore) block[kZigzag[place + step.first_advance]] = step.first_value;
      consume(step.length);
      break;
    }
    return true;
  }

  [[gnu::always_inline]] void take(Step step, size_t& place, int16_t* block) {
    consume(step.length);
    if (kStore) block[kZigzag[place + step.first_advance]] = step.first_value;
    place += step.advance;
    if (kStore) block[kZigzag[place]] = last_value(step);
  }

  void refill() {
    std::memcpy(&bits_, data_ + position_ / 8, sizeof bits_);
    bits_ = __builtin_bswap64(bits_) << position_ % 8;
  }

  // Rotating leaves the step's own bits at the bottom, where its magnitude is wanted. With
  // std::rotl, GCC masks the length first, which delays every lookup by a cycle.
  void consume(size_t length) {
    bits_ = bits_ << (length & 63) | bits_ >> (-length & 63);
    position_ += length;
  }

  int16_t last_value(Step step) const { return kValues[step.mask + (bits_ & step.mask)]; }

  const uint8_t* data_;
  size_t position_;
  uint64_t bits_;
};

}  // namespace stoker::jpeg
