// JPEG's byte unstuffing, chroma upsampling and colour conversion with NEON.
#ifdef __aarch64__

#include <bit>

#include "neon.h"

namespace stoker::neon {
namespace {

// Eight samples' two pixels each. With the weights times 16, the pixels are the sums' high bytes.
NEON_INLINE uint8x16_t interleave_high_bytes(uint16x8_t left, uint16x8_t right) {
  return vtrn2q_u8(vreinterpretq_u8_u16(left), vreinterpretq_u8_u16(right));
}

// Adds `weight` times three parts of `near` and one of `far`.
NEON_INLINE Words add_three_to_one(Words sums, const uint8_t* near, const uint8_t* far,
                                   uint8_t weight) {
  return sums.plus(vld1q_u8(near), 3 * weight).plus(vld1q_u8(far), weight);
}

// What eight pixels' colours differ from their luma by.
struct Differences {
  int16x8_t red, green, blue;
};

// The chroma comes doubled and the instruction doubles again, so that the factors fit 16 bits.
NEON_INLINE Differences differences(int16x8_t cb, int16x8_t cr) {
  // With two fractional bits less, these still round each of the 256 levels as the full ones do.
  constexpr int16_t kRed = (kRedByCr + 2) / 4, kBlue = (kBlueByCb + 2) / 4;
  static_assert(kGreenByCb % 2 == 0 && kGreenByCr % 2 == 0);
  const int32x4_t low =
      vmlal_n_s16(vmull_n_s16(vget_low_s16(cb), kGreenByCb / 2), vget_low_s16(cr), kGreenByCr / 2);
  const int32x4_t high = vmlal_high_n_s16(vmull_high_n_s16(cb, kGreenByCb / 2), cr, kGreenByCr / 2);
  return {vqrdmulhq_n_s16(cr, kRed), vrshrn_high_n_s32(vrshrn_n_s32(low, 16), high, 16),
          vqrdmulhq_n_s16(cb, kBlue)};
}

NEON_INLINE int8x16_t load_chroma(const uint8_t* from) {
  return vreinterpretq_s8_u8(vld1q_u8(from) ^ vdupq_n_u8(kLevels / 2));
}

NEON_INLINE uint8x16_t add_luma(int16x8_t low, int16x8_t high, uint8x16_t luma) {
  const Words sums = Words{vreinterpretq_u16_s16(low), vreinterpretq_u16_s16(high)}.plus(luma);
  return clip_to_levels(vreinterpretq_s16_u16(sums.low), vreinterpretq_s16_u16(sums.high));
}

}  // namespace

size_t copy_until(const uint8_t* from, size_t count, uint8_t stop, uint8_t* to) {
  constexpr size_t kRun = 2 * kVectorBytes;
  const uint8x16_t stops = vdupq_n_u8(stop);
  // Pairwise sums of these leave two bits for each byte, in order.
  const uint8x16_t bits = vreinterpretq_u8_u32(vdupq_n_u32(0x40100401));
  size_t at = 0;
  for (; at + kRun <= count; at += kRun) {
    const uint8x16_t first = vld1q_u8(from + at), second = vld1q_u8(from + at + kVectorBytes);
    vst1q_u8(to + at, first);
    vst1q_u8(to + at + kVectorBytes, second);
    const uint8x16_t sums =
        vpaddq_u8(vceqq_u8(first, stops) & bits, vceqq_u8(second, stops) & bits);
    if (const uint64_t found = vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0)) {
      return at + std::countr_zero(found) / 2;
    }
  }
  return at + portable_kernels().copy_until(from + at, count - at, stop, to + at);
}

void double_width(const uint8_t* near, const uint8_t* far, int count, int left_bias, int right_bias,
                  uint8_t* to) {
  constexpr int kScale = 16;
  const uint16x8_t bias = vdupq_n_u16(kScale * left_bias);
  const uint16x8_t more = vdupq_n_u16(kScale * (right_bias - left_bias));
  for (ptrdiff_t x = 0; x < count; x += kVectorBytes) {
    const Words own = add_three_to_one({bias, bias}, near + x, far + x, 3 * kScale);
    const Words right =
        add_three_to_one({own.low + more, own.high + more}, near + x + 1, far + x + 1, kScale);
    const Words left = add_three_to_one(own, near + x - 1, far + x - 1, kScale);
    vst1q_u8(to + 2 * x, interleave_high_bytes(left.low, right.low));
    vst1q_u8(to + 2 * x + kVectorBytes, interleave_high_bytes(left.high, right.high));
  }
}

void ycc_to_rgb(const uint8_t* luma, const uint8_t* cb, const uint8_t* cr, int count, uint8_t* red,
                uint8_t* green, uint8_t* blue) {
  for (ptrdiff_t x = 0; x < count; x += kVectorBytes) {
    const uint8x16_t y = vld1q_u8(luma + x);
    const int8x16_t b = load_chroma(cb + x), r = load_chroma(cr + x);
    const Differences low =
        differences(vshll_n_s8(vget_low_s8(b), 1), vshll_n_s8(vget_low_s8(r), 1));
    const Differences high = differences(vshll_high_n_s8(b, 1), vshll_high_n_s8(r, 1));
    vst1q_u8(red + x, add_luma(low.red, high.red, y));
    vst1q_u8(green + x, add_luma(low.green, high.green, y));
    vst1q_u8(blue + x, add_luma(low.blue, high.blue, y));
  }
}

}  // namespace stoker::neon

#endif
