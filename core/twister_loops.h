// Seeds many Mersenne Twisters at once. Each word of a state depends on the one before it, so only
// different seeds can share a vector.
#pragma once

#include <cstring>
#include <span>

#include "loops.h"
#include "start_states.h"

namespace stoker::loops {
namespace seeding {

// Compilers keep these in registers, which they do not reliably do with plain arrays.
using Quad [[gnu::vector_size(16)]] = uint32_t;
using Octet [[gnu::vector_size(32)]] = uint32_t;
constexpr size_t kOctets = kSeedsInBlock / 8;

// The same word of each state in a block.
struct Lanes {
  alignas(32) Octet octets[kOctets];

  STOKER_LOOP Octet& operator[](size_t k) { return octets[k]; }
  STOKER_LOOP const Octet& operator[](size_t k) const { return octets[k]; }
  STOKER_LOOP uint32_t lane(size_t number) const { return octets[number / 8][number % 8]; }
};

// The states get this many words at a time, which fill a cache line.
constexpr uint32_t kTileWords = 16;
using Tile = std::array<Lanes, kTileWords>;
static_assert(kTwisterWords % kTileWords == 0);

constexpr uint32_t kNumberFactor = 1812433253u, kKeyFactor = 1664525u, kLastFactor = 1566083941u;

template <typename Words>
STOKER_LOOP constexpr void spread(Words& words, uint32_t factor) {
  words = (words ^ (words >> 30)) * factor;
}

// Every key is mixed into this state.
inline constexpr TwisterWords kBeforeKey = [] {
  TwisterWords words{19650218u};
  for (uint32_t i = 1; i < kTwisterWords; ++i) {
    spread(words[i] = words[i - 1], kNumberFactor);
    words[i] += i;
  }
  return words;
}();

STOKER_LOOP Quad zip_low(Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; }
STOKER_LOOP Quad zip_high(Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; }

// Transposes the tile into the states, from word `first` on.
STOKER_LOOP void store(const Tile& tile, size_t first, TwisterWords* states) {
  for (size_t lane = 0; lane < kSeedsInBlock; lane += 4) {
    for (size_t word = 0; word < kTileWords; word += 4) {
      Quad in[4];
      for (size_t k = 0; k < 4; ++k) {
        std::memcpy(&in[k], reinterpret_cast<const uint32_t*>(&tile[word + k]) + lane,
                    sizeof(Quad));
      }
      const Quad a = zip_low(in[0], in[2]), b = zip_low(in[1], in[3]);
      const Quad c = zip_high(in[0], in[2]), d = zip_high(in[1], in[3]);
      const Quad out[4] = {zip_low(a, b), zip_high(a, b), zip_low(c, d), zip_high(c, d)};
      for (size_t k = 0; k < 4; ++k) {
        std::memcpy(&states[lane + k][first + word], &out[k], sizeof(Quad));
      }
    }
  }
}

// MT19937's init_genrand.
STOKER_LOOP void from_numbers(const Lanes& seeds, TwisterWords* states) {
  Lanes x = seeds;
  Tile tile;
  for (uint32_t first = 0; first < kTwisterWords; first += kTileWords) {
    for (uint32_t i = 0; i < kTileWords; ++i) {
      for (size_t k = 0; k < kOctets; ++k) {
        tile[i][k] = x[k];
        spread(x[k], kNumberFactor);
        x[k] += first + i + 1;
      }
    }
    store(tile, first, states);
  }
}

// The first round of init_by_array, which mixes the key into one word after another.
struct KeyRound {
  STOKER_LOOP void advance_to(size_t word, const Lanes& seeds, std::span<const uint32_t> tail) {
    for (size_t k = 0; k < kOctets; ++k) {
      spread(x[k], kKeyFactor);
      x[k] ^= kBeforeKey[word];
    }
    add_key(seeds, tail);
  }

  // The last step comes back to word 1, which holds the first step's result.
  STOKER_LOOP void finish(const Lanes& first, const Lanes& seeds, std::span<const uint32_t> tail) {
    for (size_t k = 0; k < kOctets; ++k) {
      spread(x[k], kKeyFactor);
      x[k] ^= first[k];
    }
    add_key(seeds, tail);
  }

  STOKER_LOOP void add_key(const Lanes& seeds, std::span<const uint32_t> tail) {
    if (place == 0) {
      for (size_t k = 0; k < kOctets; ++k) x[k] += seeds[k];
    } else {
      for (size_t k = 0; k < kOctets; ++k) x[k] += tail[place - 1] + place;
    }
    place = place == tail.size() ? 0 : place + 1;
  }

  Lanes x{};
  // The word of the key that comes next.
  uint32_t place = 0;
};

// MT19937's init_by_array. Both rounds skip word 0 and end on word 1. The second needs the first's
// last result and then all its others, which are cheaper to compute again than to keep.
STOKER_LOOP void from_keys(const Lanes& seeds, std::span<const uint32_t> tail,
                           TwisterWords* states) {
  KeyRound again;
  for (size_t k = 0; k < kOctets; ++k) again.x[k] += kBeforeKey[0];
  again.advance_to(1, seeds, tail);
  KeyRound whole = again;
  for (size_t word = 2; word < kTwisterWords; ++word) whole.advance_to(word, seeds, tail);
  whole.finish(again.x, seeds, tail);

  Lanes x = whole.x;
  Tile tile{};
  for (uint32_t first = 0; first < kTwisterWords; first += kTileWords) {
    for (uint32_t word = std::max(first, 2u); word < first + kTileWords; ++word) {
      again.advance_to(word, seeds, tail);
      for (size_t k = 0; k < kOctets; ++k) {
        spread(x[k], kLastFactor);
        tile[word - first][k] = x[k] = (x[k] ^ again.x[k]) - word;
      }
    }
    store(tile, first, states);
  }
  for (size_t k = 0; k < kOctets; ++k) {
    spread(x[k], kLastFactor);
    tile[0][k] = (x[k] ^ whole.x[k]) - 1;
  }
  for (size_t lane = 0; lane < kSeedsInBlock; ++lane) {
    states[lane][0] = 0x80000000u;
    states[lane][1] = tile[0].lane(lane);
  }
}

}  // namespace seeding

STOKER_LOOP void seed_twisters(const uint32_t* seeds, const KeyTail* key_tail,
                               TwisterWords* states) {
  seeding::Lanes lanes;
  std::memcpy(&lanes, seeds, sizeof(lanes));
  if (key_tail) {
    seeding::from_keys(lanes, *key_tail, states);
  } else {
    seeding::from_numbers(lanes, states);
  }
}

}  // namespace stoker::loops
