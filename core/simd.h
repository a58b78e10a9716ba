// Vectors of bytes, for kernels that have one source for AVX2 and NEON. A vector is one or two
// lanes of 16 bytes. The operators &, | and ~ apply to it, and a mask has 0xff or 0 in each byte.
#pragma once

#include "kernels.h"

#if defined(__x86_64__)

#include "avx2.h"

#define SIMD AVX2

namespace stoker::simd {

using Vector = __m256i;

SIMD inline Vector repeat(uint8_t byte) { return _mm256_set1_epi8(byte); }
SIMD inline Vector add(Vector a, Vector b) { return _mm256_add_epi8(a, b); }
SIMD inline Vector subtract_or_zero(Vector a, Vector b) { return _mm256_subs_epu8(a, b); }
SIMD inline Vector lesser(Vector a, Vector b) { return _mm256_min_epu8(a, b); }
SIMD inline Vector greater(Vector a, Vector b) { return _mm256_max_epu8(a, b); }
// The instruction rounds up, so it rounds down for the complements.
SIMD inline Vector mean_rounded_down(Vector a, Vector b) { return ~_mm256_avg_epu8(~a, ~b); }
SIMD inline Vector is_equal(Vector a, Vector b) { return _mm256_cmpeq_epi8(a, b); }
SIMD inline Vector is_at_most(Vector a, Vector b) {
  return is_equal(subtract_or_zero(a, b), repeat(0));
}
SIMD inline Vector choose(Vector mask, Vector yes, Vector no) {
  return _mm256_blendv_epi8(no, yes, mask);
}
SIMD inline Vector zip_low(Vector a, Vector b) { return _mm256_unpacklo_epi8(a, b); }
SIMD inline Vector zip_high(Vector a, Vector b) { return _mm256_unpackhi_epi8(a, b); }
SIMD inline Vector shift_in(uint8_t first, Vector rest) {
  return _mm256_alignr_epi8(rest, _mm256_permute2x128_si256(repeat(first), rest, 0x20), 15);
}
SIMD inline Vector load_lanes(const uint8_t* from, ptrdiff_t lane_stride) {
  return avx2::load_lanes(from, from + lane_stride);
}
SIMD inline void store_lanes(uint8_t* to, ptrdiff_t lane_stride, Vector bytes) {
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(to + lane_stride), reinterpret_cast<__m128i*>(to),
                       bytes);
}

}  // namespace stoker::simd

#elif defined(__aarch64__)

#include <arm_neon.h>

#define SIMD

namespace stoker::simd {

using Vector = uint8x16_t;

inline Vector repeat(uint8_t byte) { return vdupq_n_u8(byte); }
inline Vector add(Vector a, Vector b) { return vaddq_u8(a, b); }
inline Vector subtract_or_zero(Vector a, Vector b) { return vqsubq_u8(a, b); }
inline Vector lesser(Vector a, Vector b) { return vminq_u8(a, b); }
inline Vector greater(Vector a, Vector b) { return vmaxq_u8(a, b); }
inline Vector mean_rounded_down(Vector a, Vector b) { return vhaddq_u8(a, b); }
inline Vector is_equal(Vector a, Vector b) { return vceqq_u8(a, b); }
inline Vector is_at_most(Vector a, Vector b) { return vcleq_u8(a, b); }
inline Vector choose(Vector mask, Vector yes, Vector no) { return vbslq_u8(mask, yes, no); }
inline Vector zip_low(Vector a, Vector b) { return vzip1q_u8(a, b); }
inline Vector zip_high(Vector a, Vector b) { return vzip2q_u8(a, b); }
inline Vector shift_in(uint8_t first, Vector rest) { return vextq_u8(repeat(first), rest, 15); }
inline Vector load_lanes(const uint8_t* from, ptrdiff_t) { return vld1q_u8(from); }
inline void store_lanes(uint8_t* to, ptrdiff_t, Vector bytes) { vst1q_u8(to, bytes); }

}  // namespace stoker::simd

#endif

#ifdef SIMD

namespace stoker::simd {

// A tile is this many vectors, which makes each lane of it a square.
constexpr int kTile = 16;

// Swaps rows and columns in each lane.
[[gnu::always_inline]] SIMD inline void transpose(Vector* tile) {
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Vector mixed[kTile];
#pragma GCC unroll 8
    for (int i = 0; i < kTile / 2; ++i) {
      mixed[2 * i] = zip_low(tile[i], tile[i + kTile / 2]);
      mixed[2 * i + 1] = zip_high(tile[i], tile[i + kTile / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kTile; ++i) tile[i] = mixed[i];
  }
}

void unfilter(const Band&);

}  // namespace stoker::simd

#endif
