// What the NEON kernels share. Every arm64 processor has NEON, and they use nothing newer.
#pragma once

#include <arm_neon.h>

#include <algorithm>

#include "kernels.h"

#define NEON_INLINE [[gnu::always_inline]] inline

namespace stoker::neon {

constexpr int kVectorBytes = 16;

// Calls step(x) for runs of kRun that cover `count`, which must be at least kRun. The last run
// overlaps the one before it, so that nothing past the end is touched.
template <int kRun = kVectorBytes, typename Step>
NEON_INLINE void for_each_run(ptrdiff_t count, Step step) {
  const ptrdiff_t last = count - kRun;
  for (ptrdiff_t x = 0; x < last; x += kRun) step(x);
  step(last);
}

// The upper 16 bits of eight 32-bit numbers.
NEON_INLINE int16x8_t upper_halves(int32x4_t first, int32x4_t second) {
  return vuzp2q_s16(vreinterpretq_s16_s32(first), vreinterpretq_s16_s32(second));
}

NEON_INLINE uint8x16_t clip_to_levels(int16x8_t first, int16x8_t second) {
  return vqmovun_high_s16(vqmovun_s16(first), second);
}

// Sums of bytes, each in 16 bits.
struct Words {
  NEON_INLINE static Words of(uint8x16_t bytes) {
    return {vmovl_u8(vget_low_u8(bytes)), vmovl_high_u8(bytes)};
  }
  NEON_INLINE static Words sum(uint8x16_t a, uint8x16_t b) {
    return {vaddl_u8(vget_low_u8(a), vget_low_u8(b)), vaddl_high_u8(a, b)};
  }
  NEON_INLINE static Words product(uint8x16_t bytes, uint8_t weight) {
    return {vmull_u8(vget_low_u8(bytes), vdup_n_u8(weight)),
            vmull_high_u8(bytes, vdupq_n_u8(weight))};
  }
  NEON_INLINE Words plus(uint8x16_t bytes) const {
    return {vaddw_u8(low, vget_low_u8(bytes)), vaddw_high_u8(high, bytes)};
  }
  NEON_INLINE Words plus(uint8x16_t bytes, uint8_t weight) const {
    return {vmlal_u8(low, vget_low_u8(bytes), vdup_n_u8(weight)),
            vmlal_high_u8(high, bytes, vdupq_n_u8(weight))};
  }

  uint16x8_t low, high;
};

// Turns a quarter of 16 levels into floats.
class Widener {
 public:
  NEON_INLINE explicit Widener(bool mirrored) {
    for (uint32_t q = 0; q < 4; ++q) {
      const uint32x4_t places = uint32x4_t{0, 1, 2, 3} + 4 * q;
      // Looking up a place that is out of range gives zero.
      places_[q] = vreinterpretq_u8_u32((mirrored ? 15 - places : places) | ~0xffu);
    }
  }

  NEON_INLINE float32x4_t operator()(uint8x16_t levels, int quarter) const {
    return vcvtq_f32_u32(vreinterpretq_u32_u8(vqtbl1q_u8(levels, places_[quarter])));
  }

 private:
  uint8x16_t places_[4];
};

// The formula of FloatLevels.
class FloatFormula {
 public:
  static constexpr int kShortest = kVectorBytes;

  NEON_INLINE explicit FloatFormula(bool mirrored) : widen_(mirrored), mirrored_(mirrored) {}

  // When mirrored, this reads backwards from `from`.
  NEON_INLINE void convert(const uint8_t* from, ptrdiff_t count, const FloatLevels& levels,
                           float* to) const {
    const float32x4_t scale_high = vdupq_n_f32(levels.scale_high);
    const float32x4_t scale_low = vdupq_n_f32(levels.scale_low), shift = vdupq_n_f32(levels.shift);
    const float32x4_t gain_high = vdupq_n_f32(levels.gain_high);
    const float32x4_t gain_low = vdupq_n_f32(levels.gain_low);
    const ptrdiff_t step = mirrored_ ? -1 : 1;
    if (mirrored_) from -= kVectorBytes - 1;
    for_each_run(count, [&](ptrdiff_t x) {
      const uint8x16_t bytes = vld1q_u8(from + x * step);
#pragma GCC unroll 4
      for (int q = 0; q < 4; ++q) {
        float32x4_t value = widen_(bytes, q);
        value = vfmaq_f32(value * scale_low, value, scale_high) - shift;
        vst1q_f32(to + x + 4 * q, vfmaq_f32(value * gain_low, value, gain_high));
      }
    });
  }

 private:
  Widener widen_;
  bool mirrored_;
};

void resample_across(const Image& from, const Taps&, const Image& to, Scratch&);
void resample_down(const Image& from, const Taps&, const Image& to, Scratch&);
bool resample_down_to_float(const Image& from, const Taps&, bool mirrored,
                            const FloatLevels* channels, float* to, bool bypass_cache, Scratch&);
size_t copy_until(const uint8_t* from, size_t count, uint8_t stop, uint8_t* to);
bool inverse_dct(jpeg::BlockPair* pairs, int count, const jpeg::BlockPair& steps, uint8_t* to,
                 ptrdiff_t row_stride);
void double_width(const uint8_t* near, const uint8_t* far, int count, int left_bias, int right_bias,
                  uint8_t* to);
void ycc_to_rgb(const uint8_t* luma, const uint8_t* cb, const uint8_t* cr, int count, uint8_t* red,
                uint8_t* green, uint8_t* blue);
void luma(const uint8_t* red, ptrdiff_t plane_stride, int count, bool on_tensor, uint8_t* to);
void blend(const uint8_t* pixels, const uint8_t* base, int count, double factor, Blend,
           uint8_t* to);
void smooth(const uint8_t* row, ptrdiff_t row_stride, int count, uint8_t* to);
void box_mean(const uint8_t* const* taps, Box, int count, uint8_t* to);
void interpolate(const uint8_t* plane, ptrdiff_t row_stride, const Places&, int count, bool cubic,
                 bool fused, uint32_t* words, uint8_t* to);

}  // namespace stoker::neon
