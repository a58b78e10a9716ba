// What the AVX2 kernels share. Only the marked functions are compiled for AVX2.
#pragma once

#include <immintrin.h>

#include "kernels.h"

#define AVX2 [[gnu::target("avx2,fma")]]

namespace stoker::avx2 {

AVX2 inline __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

AVX2 inline __m128i load_8_bytes(const void* from) {
  return _mm_loadl_epi64(static_cast<const __m128i*>(from));
}

AVX2 inline __m256i load_lanes(const uint8_t* low, const uint8_t* high) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high),
                             reinterpret_cast<const __m128i*>(low));
}

AVX2 inline void store(void* to, __m256i bytes) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), bytes);
}

inline int32_t both(int16_t first, int16_t second) {
  return static_cast<uint16_t>(first) | static_cast<uint32_t>(second) << 16;
}

void resample_across(const Image& from, const Taps&, const Image& to, Scratch&);
void resample_down(const Image& from, const Taps&, const Image& to, Scratch&);
// Faster forms of those two, which return false and write nothing unless the taps suit them.
bool bilinear_across(const Image& from, const Taps&, const Image& to, Scratch&);
bool bilinear_down(const Image& from, const Taps&, const Image& to, Scratch&);
AVX2 size_t copy_until(const uint8_t* from, size_t count, uint8_t stop, uint8_t* to);
AVX2 bool inverse_dct(jpeg::BlockPair* pairs, int count, const jpeg::BlockPair& steps, uint8_t* to,
                      ptrdiff_t row_stride);
AVX2 void double_width(const uint8_t* near, const uint8_t* far, int count, int left_bias,
                       int right_bias, uint8_t* to);
AVX2 void ycc_to_rgb(const uint8_t* luma, const uint8_t* cb, const uint8_t* cr, int count,
                     uint8_t* red, uint8_t* green, uint8_t* blue);
void unfilter(const Band&);

}  // namespace stoker::avx2
