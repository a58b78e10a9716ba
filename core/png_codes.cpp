// RFC 1951 describes the format. The codes are only passed over, and nothing is inflated.
#include "png_codes.h"

#include <algorithm>

namespace stoker::png {
namespace {

constexpr size_t kBytesRead = 16 << 10;
constexpr int kLongestCode = 15, kEndOfBlock = 256, kLongestMatch = 285;
// The symbols that have a meaning, and those that the fixed codes have room for.
constexpr int kLiterals = 286, kDistances = 30, kFixedLiterals = 288, kFixedDistances = 32;

enum BlockType { kStored, kFixed, kDynamic };

// Past the end it gives zeros.
class Bits {
 public:
  explicit Bits(Bytes bytes) : bytes_(bytes) {}

  uint32_t peek() const {
    const Bytes rest = bytes_.subspan(std::min(at_ / 8, bytes_.size()));
    uint32_t word = 0;
    if (rest.size() >= sizeof word) {
      std::memcpy(&word, rest.data(), sizeof word);
    } else {
      for (size_t i = 0; i < rest.size(); ++i) word |= rest[i] << 8 * i;
    }
    return word >> at_ % 8;
  }
  void skip(size_t count) { at_ += count; }
  void skip_to_byte() { at_ += -at_ % 8; }
  int take(int count) {
    const int value = peek() & ((1 << count) - 1);
    skip(count);
    return value;
  }
  bool has_read_enough() const { return at_ > 8 * std::min(kBytesRead, bytes_.size()); }

 private:
  Bytes bytes_;
  size_t at_ = 0;
};

class Code {
 public:
  static constexpr int kInvalid = 0xfff;

  // Each round doubles the table, and then adds the codes that are as long as its indices.
  explicit Code(Bytes lengths) : longest_(*std::ranges::max_element(lengths)) {
    table_[0] = kInvalid << kLengthBits;
    for (int length = 1, reversed = 0, half = 1; length <= longest_; ++length, half *= 2) {
      std::copy_n(table_.begin(), half, table_.begin() + half);
      for (auto at = lengths.begin(); (at = std::find(at, lengths.end(), length)) != lengths.end();
           ++at) {
        table_[reversed] = (at - lengths.begin()) << kLengthBits | length;
        // This adds one to the code, whose bits lie in reverse.
        for (int bit = half; bit && !((reversed ^= bit) & bit);) bit /= 2;
      }
    }
  }

  int read(Bits& bits) const {
    const int entry = table_[bits.peek() & ((1 << longest_) - 1)];
    bits.skip(entry & kLongestCode);
    return entry >> kLengthBits;
  }

 private:
  static constexpr int kLengthBits = 4;

  int longest_;
  // A symbol and the length of its code, by the bits that come next.
  std::array<uint16_t, 1 << kLongestCode> table_;
};

bool pass_symbols(Bits& bits, Bytes literal_lengths, Bytes distance_lengths) {
  const Code literals(literal_lengths), distances(distance_lengths);
  while (!bits.has_read_enough()) {
    const int symbol = literals.read(bits);
    if (symbol < kEndOfBlock) continue;
    if (symbol == kEndOfBlock) break;
    if (symbol >= kLiterals) return false;
    if (symbol != kLongestMatch) bits.skip(std::max((symbol - kEndOfBlock - 1) / 4 - 1, 0));
    const int distance = distances.read(bits);
    if (distance >= kDistances) return false;
    bits.skip(std::max(distance / 2 - 1, 0));
  }
  return true;
}

bool pass_fixed_block(Bits& bits) {
  std::array<uint8_t, kFixedLiterals> literals;
  std::array<uint8_t, kFixedDistances> distances;
  for (int i = 0; i < kFixedLiterals; ++i) literals[i] = i < 144 || i >= 280 ? 8 : i < 256 ? 9 : 7;
  distances.fill(5);
  return pass_symbols(bits, literals, distances);
}

Code read_code_of_lengths(Bits& bits) {
  constexpr std::array kOrder{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
  std::array<uint8_t, kOrder.size()> lengths{};
  for (int i = 0, count = 4 + bits.take(4); i < count; ++i) lengths[kOrder[i]] = bits.take(3);
  return Code(lengths);
}

bool pass_dynamic_block(Bits& bits) {
  enum { kRepeat = 16, kFewZeros, kManyZeros };
  const int literals = kEndOfBlock + 1 + bits.take(5), distances = 1 + bits.take(5);
  if (literals > kLiterals || distances > kDistances) return false;
  const Code code = read_code_of_lengths(bits);
  std::array<uint8_t, kLiterals + kDistances> lengths{};
  for (int at = 0; at < literals + distances;) {
    const int symbol = code.read(bits);
    if (symbol == Code::kInvalid || (symbol == kRepeat && !at)) return false;
    int length = symbol, count = 1;
    if (symbol == kRepeat) length = lengths[at - 1], count = 3 + bits.take(2);
    if (symbol == kFewZeros) length = 0, count = 3 + bits.take(3);
    if (symbol == kManyZeros) length = 0, count = 11 + bits.take(7);
    if (at + count > literals + distances) return false;
    std::fill_n(lengths.begin() + at, count, length);
    at += count;
  }
  return pass_symbols(bits, Bytes(lengths).first(literals),
                      Bytes(lengths).subspan(literals, distances));
}

}  // namespace

bool begins_strictly(Bytes stream) {
  constexpr size_t kZlibHeaderBits = 16;
  Bits bits(stream);
  bits.skip(kZlibHeaderBits);
  for (bool is_last = false; !is_last && !bits.has_read_enough();) {
    is_last = bits.take(1);
    const int type = bits.take(2);
    if (type == kStored) {
      // The length is followed by its complement.
      bits.skip_to_byte();
      bits.skip(16 + 8 * bits.take(16));
    } else if (!(type == kFixed ? pass_fixed_block(bits) : pass_dynamic_block(bits))) {
      return false;
    }
  }
  return true;
}

}  // namespace stoker::png
