// Pillow's grey, blends and blurs with NEON.
#ifdef __aarch64__

#include "neon.h"

namespace stoker::neon {
namespace {

// Each of Pillow's weights is applied as two bytes, and neither sum passes 16 bits.
NEON_INLINE uint8x16_t luma_of(uint8x16_t red, uint8x16_t green, uint8x16_t blue) {
  constexpr int kRed = 19595, kGreen = 38470, kBlue = 7471;
  const Words fine =
      Words::product(red, kRed % 256).plus(green, kGreen % 256).plus(blue, kBlue % 256);
  const Words sum = Words{fine.low >> 8, fine.high >> 8}
                        .plus(red, kRed / 256)
                        .plus(green, kGreen / 256)
                        .plus(blue, kBlue / 256);
  return vrshrn_high_n_u16(vrshrn_n_u16(sum.low, 8), sum.high, 8);
}

// Rounded, for sums of up to 13 levels.
NEON_INLINE uint8x8_t thirteenth(uint16x8_t sums) {
  return vqrshrun_n_s16(vqdmulhq_n_s16(vreinterpretq_s16_u16(sums), (1 << 17) / 13 + 1), 2);
}

template <bool kFused>
void pillow_blend(const uint8_t* pixels, const uint8_t* base, int count, float factor,
                  uint8_t* to) {
  const Widener widen(false);
  const float32x4_t own = vdupq_n_f32(factor);
  for_each_run(count, [=](ptrdiff_t x) {
    const uint8x16_t ends = vld1q_u8(pixels + x), starts = vld1q_u8(base + x);
    const auto quarter = [&](int q) {
      const float32x4_t start = widen(starts, q), way = widen(ends, q) - start;
      return vcvtq_u32_f32(kFused ? vfmaq_f32(start, own, way) : start + own * way);
    };
    const uint16x8_t low = vqmovn_high_u32(vqmovn_u32(quarter(0)), quarter(1));
    const uint16x8_t high = vqmovn_high_u32(vqmovn_u32(quarter(2)), quarter(3));
    vst1q_u8(to + x, vqmovn_high_u16(vqmovn_u16(low), high));
  });
}

// Only the upper half of a 32-bit sum counts, and the weights' upper halves change no other.
NEON_INLINE uint8x8_t weigh(uint16x8_t inner, uint16x8_t outer, Box box) {
  const uint16_t inner_low = box.inner_weight, outer_low = box.outer_weight;
  const uint32x4_t first =
      vmlal_n_u16(vmull_n_u16(vget_low_u16(inner), inner_low), vget_low_u16(outer), outer_low);
  const uint32x4_t second = vmlal_high_n_u16(vmull_high_n_u16(inner, inner_low), outer, outer_low);
  uint16x8_t sum = vuzp2q_u16(vreinterpretq_u16_u32(first), vreinterpretq_u16_u32(second));
  sum = vmlaq_n_u16(vmlaq_n_u16(sum, inner, box.inner_weight >> 16), outer, box.outer_weight >> 16);
  return vrshrn_n_u16(sum, kBoxBits - 16);
}

constexpr int kAnyRadius = 2;

template <int kRadius>
void box_mean_of(const uint8_t* const* __restrict taps, Box box, int count,
                 uint8_t* __restrict to) {
  const int last = 2 * (kRadius == kAnyRadius ? box.radius : kRadius) + 2;
  const uint8_t *before = taps[0], *first = taps[1], *after = taps[last];
  for_each_run(count, [=](ptrdiff_t x) {
    Words inner = Words::of(vld1q_u8(first + x));
    for (int t = 2; t < last; t += 2)
      inner = inner.plus(vld1q_u8(taps[t] + x)).plus(vld1q_u8(taps[t + 1] + x));
    const Words outer = Words::sum(vld1q_u8(before + x), vld1q_u8(after + x));
    vst1q_u8(to + x,
             vcombine_u8(weigh(inner.low, outer.low, box), weigh(inner.high, outer.high, box)));
  });
}

}  // namespace

void luma(const uint8_t* red, ptrdiff_t plane_stride, int count, bool on_tensor, uint8_t* to) {
  if (on_tensor || count < kVectorBytes) {
    return portable_kernels().luma(red, plane_stride, count, on_tensor, to);
  }
  const uint8_t *green = red + plane_stride, *blue = green + plane_stride;
  for_each_run(count, [=](ptrdiff_t x) {
    vst1q_u8(to + x, luma_of(vld1q_u8(red + x), vld1q_u8(green + x), vld1q_u8(blue + x)));
  });
}

void blend(const uint8_t* pixels, const uint8_t* base, int count, double factor, Blend form,
           uint8_t* to) {
  if ((form != Blend::kPillow && form != Blend::kPillowFused) || count < kVectorBytes) {
    return portable_kernels().blend(pixels, base, count, factor, form, to);
  }
  (form == Blend::kPillow ? pillow_blend<false> : pillow_blend<true>)(pixels, base, count, factor,
                                                                      to);
}

void smooth(const uint8_t* row, ptrdiff_t row_stride, int count, uint8_t* to) {
  if (count < kVectorBytes) return portable_kernels().smooth(row, row_stride, count, to);
  for_each_run(count, [=](ptrdiff_t x) {
    const uint8_t* middle = row + x;
    Words sum = Words::sum(vld1q_u8(middle - 1), vld1q_u8(middle + 1)).plus(vld1q_u8(middle), 5);
    for (const uint8_t* at : {middle - row_stride, middle + row_stride}) {
      sum = sum.plus(vld1q_u8(at - 1)).plus(vld1q_u8(at)).plus(vld1q_u8(at + 1));
    }
    vst1q_u8(to + x, vcombine_u8(thirteenth(sum.low), thirteenth(sum.high)));
  });
}

void box_mean(const uint8_t* const* taps, Box box, int count, uint8_t* to) {
  if (count < kVectorBytes) return portable_kernels().box_mean(taps, box, count, to);
  static constexpr std::array kByRadius{box_mean_of<0>, box_mean_of<1>, box_mean_of<kAnyRadius>};
  kByRadius[std::min(box.radius, kAnyRadius)](taps, box, count, to);
}

}  // namespace stoker::neon

#endif
