// Loops that the compiler vectorises well. Each kernel file inlines them for its instruction set.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels.h"

#define STOKER_LOOP [[gnu::always_inline]] inline

namespace stoker::loops {

// a * b + c, rounded once if `fused` and twice if not. Compilers fuse these in Pillow wherever the
// processor is known to have the instruction, as on arm64.
template <typename Real>
STOKER_LOOP Real multiply_add(bool fused, Real a, Real b, Real c) {
  return fused ? std::fma(a, b, c) : a * b + c;
}

STOKER_LOOP void split_rgb(const uint8_t* __restrict rgb, int count, uint8_t* __restrict red,
                           uint8_t* __restrict green, uint8_t* __restrict blue) {
  for (ptrdiff_t x = 0; x < count; ++x) {
    red[x] = rgb[3 * x];
    green[x] = rgb[3 * x + 1];
    blue[x] = rgb[3 * x + 2];
  }
}

// Pillow keeps RGB in four bytes a pixel.
STOKER_LOOP void split_rgbx(const uint8_t* __restrict rgbx, int count, uint8_t* __restrict red,
                            ptrdiff_t plane_stride) {
  for (int c = 0; c < 3; ++c, red += plane_stride) {
    for (ptrdiff_t x = 0; x < count; ++x) red[x] = rgbx[4 * x + c];
  }
}

STOKER_LOOP void join_rgb(const uint8_t* __restrict red, ptrdiff_t plane_stride, int count,
                          uint8_t* __restrict rgb) {
  for (ptrdiff_t x = 0; x < count; ++x) {
    for (int c = 0; c < 3; ++c) rgb[3 * x + c] = red[x + c * plane_stride];
  }
}

STOKER_LOOP void normalize(const float* from, size_t count, Pattern shifts, Pattern divisors,
                           float* to) {
  size_t at = 0;
  for (; at + kPattern <= count; at += kPattern) {
    // Reading all before writing any lets the compiler use vectors although the two may be one.
    Pattern values;
    for (size_t i = 0; i < kPattern; ++i) values[i] = (from[at + i] - shifts[i]) / divisors[i];
    for (size_t i = 0; i < kPattern; ++i) to[at + i] = values[i];
  }
  for (size_t i = 0; at + i < count; ++i) to[at + i] = (from[at + i] - shifts[i]) / divisors[i];
}

STOKER_LOOP void mirror(const uint8_t* __restrict last, int count, uint8_t* __restrict to) {
  for (ptrdiff_t x = 0; x < count; ++x) to[x] = last[-x];
}

// MT19937 for many seeds at once. Output i needs only state words i, i + 1 and i + 397, so a
// short draw skips a third of the seeding.
STOKER_LOOP void twister(const uint32_t* seeds, size_t seed_count, size_t count, uint32_t* words) {
  constexpr size_t kLanes = 64, kState = 624, kLag = 397;
  using Lanes = std::array<uint32_t, kLanes>;
  std::vector<Lanes> state(kState + count);
  const size_t seeded = std::min(kState, kLag + count);
  for (size_t base = 0; base < seed_count; base += kLanes) {
    const size_t lanes = std::min(kLanes, seed_count - base);
    Lanes x{};
    std::copy_n(seeds + base, lanes, x.begin());
    for (uint32_t i = 0; i < seeded; ++i) {
      // The first few outputs do not depend on the words in between.
      if (i <= count || i >= kLag) state[i] = x;
      for (uint32_t& word : x) word = 1812433253u * (word ^ (word >> 30)) + i + 1;
    }
    for (size_t i = 0; i < count; ++i) {
      for (size_t lane = 0; lane < kLanes; ++lane) {
        const uint32_t joined = (state[i][lane] & 0x80000000u) | (state[i + 1][lane] & 0x7fffffffu);
        x[lane] = state[i + kLag][lane] ^ (joined >> 1) ^ (-(joined & 1) & 0x9908b0dfu);
      }
      state[i + kState] = x;
      for (uint32_t& word : x) {
        word ^= word >> 11;
        word ^= (word << 7) & 0x9d2c5680u;
        word ^= (word << 15) & 0xefc60000u;
        word ^= word >> 18;
      }
      for (size_t lane = 0; lane < lanes; ++lane) words[(base + lane) * count + i] = x[lane];
    }
  }
}

}  // namespace stoker::loops
