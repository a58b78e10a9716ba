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

// From levels to signed bytes that are 128 less, or back.
AVX2 inline __m256i flip_signs(__m256i bytes) {
  return _mm256_xor_si256(bytes, _mm256_set1_epi8(INT8_MIN));
}

inline int32_t both(int16_t first, int16_t second) {
  return static_cast<uint16_t>(first) | static_cast<uint32_t>(second) << 16;
}

// FloatLevels' formula, for rows of levels.
class FloatFormula {
 public:
  // The levels in a vector, of which a row must have at least one.
  static constexpr int kShortest = 8;

  static bool can_stream(const float* to, ptrdiff_t width) {
    return width % kShortest == 0 && reinterpret_cast<uintptr_t>(to) % sizeof(__m256) == 0;
  }

  AVX2 explicit FloatFormula(const FloatLevels& levels)
      : scale_high_(_mm256_set1_ps(levels.scale_high)),
        scale_low_(_mm256_set1_ps(levels.scale_low)),
        shift_(_mm256_set1_ps(levels.shift)),
        gain_high_(_mm256_set1_ps(levels.gain_high)),
        gain_low_(_mm256_set1_ps(levels.gain_low)) {}

  // A mirrored row is read backwards from `in`. Streaming must be followed by a fence.
  template <bool kMirrored, bool kStream>
  AVX2 void convert(const uint8_t* in, ptrdiff_t width, float* to) const {
    ptrdiff_t x = 0;
#pragma GCC unroll 4
    for (; x + kShortest <= width; x += kShortest) {
      const __m256 values = values_at<kMirrored>(in, x);
      kStream ? _mm256_stream_ps(to + x, values) : _mm256_storeu_ps(to + x, values);
    }
    if (kStream || x == width) return;
    _mm256_storeu_ps(to + width - kShortest, values_at<kMirrored>(in, width - kShortest));
  }

 private:
  template <bool kMirrored>
  AVX2 __m256 values_at(const uint8_t* in, ptrdiff_t x) const {
    const __m256i widen = _mm256_or_si256(_mm256_set1_epi32(~0xff),
                                          kMirrored ? _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0)
                                                    : _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    const __m256i bytes = _mm256_broadcastq_epi64(load_8_bytes(kMirrored ? in - x - 7 : in + x));
    __m256 value = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, widen));
    value = _mm256_fmadd_ps(value, scale_high_, _mm256_mul_ps(value, scale_low_));
    value = _mm256_sub_ps(value, shift_);
    return _mm256_fmadd_ps(value, gain_high_, _mm256_mul_ps(value, gain_low_));
  }

  __m256 scale_high_, scale_low_, shift_, gain_high_, gain_low_;
};

void resample_across(const Image& from, const Taps&, const Image& to, Scratch&);
void resample_down(const Image& from, const Taps&, const Image& to, Scratch&);
// Faster forms of those two, which return false and write nothing unless the taps suit them.
bool bilinear_across(const Image& from, const Taps&, const Image& to, Scratch&);
bool bilinear_down(const Image& from, const Taps&, const Image& to, Scratch&);
bool bilinear_down_to_float(const Image& from, const Taps&, bool mirrored, const FloatLevels*,
                            float* to, bool bypass_cache, Scratch&);
AVX2 size_t copy_until(const uint8_t* from, size_t count, uint8_t stop, uint8_t* to);
AVX2 bool inverse_dct(jpeg::BlockPair* pairs, int count, const jpeg::BlockPair& steps, uint8_t* to,
                      ptrdiff_t row_stride);
AVX2 void double_width(const uint8_t* near, const uint8_t* far, int count, int left_bias,
                       int right_bias, uint8_t* to);
AVX2 void ycc_to_rgb(const uint8_t* luma, const uint8_t* cb, const uint8_t* cr, int count,
                     uint8_t* red, uint8_t* green, uint8_t* blue);

}  // namespace stoker::avx2
