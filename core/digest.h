// A fast 64-bit hash. It notices accidents, not forgeries. Disk caches depend on its values.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

namespace stoker {

using Bytes = std::span<const uint8_t>;

static_assert(std::endian::native == std::endian::little, "stored numbers are little-endian");

template <typename T>
Bytes bytes_of(const T& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

inline uint64_t digest(Bytes bytes, uint64_t seed = 0) {
  // The fractional bits of the square roots of 3, 5, 7 and 11.
  static constexpr std::array<uint64_t, 4> kSalts{0xbb67ae8584caa73b, 0x3c6ef372fe94f82b,
                                                  0xa54ff53a5f1d36f1, 0x510e527fade682d1};
  constexpr size_t kBlock = 64;
  const auto fold = [](uint64_t a, uint64_t b) {
    const unsigned __int128 product = static_cast<unsigned __int128>(a) * b;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  };
  // Four lanes keep the multiplier busy.
  std::array<uint64_t, 4> lanes{seed ^ kSalts[1], seed ^ kSalts[2], seed ^ kSalts[3],
                                seed ^ kSalts[0]};
  const auto absorb = [&](const uint8_t* block) {
    for (size_t i = 0; i < lanes.size(); ++i) {
      uint64_t words[2];
      std::memcpy(words, block + sizeof words * i, sizeof words);
      lanes[i] = fold(words[0] ^ kSalts[i], words[1] ^ lanes[i]);
    }
  };
  size_t at = 0;
  for (; at + kBlock <= bytes.size(); at += kBlock) absorb(bytes.data() + at);
  uint8_t last[kBlock] = {};
  if (at < bytes.size()) std::memcpy(last, bytes.data() + at, bytes.size() - at);
  absorb(last);
  uint64_t result = bytes.size();
  for (size_t i = 0; i < lanes.size(); ++i) result = fold(result ^ lanes[i], kSalts[i]);
  return result;
}

}  // namespace stoker
