// Pillow's interpolation for affine transforms with NEON, in the order that warp_loops.h gives.
#ifdef __aarch64__

#include <cstring>

#include "neon.h"

namespace stoker::neon {
namespace {

// Eight pixels are made at once: as one vector of whole numbers, or as four pairs of doubles.
constexpr int kRun = 8, kPairs = kRun / 2;

template <bool kFused>
NEON_INLINE float64x2_t multiply_add(float64x2_t a, float64x2_t b, float64x2_t c) {
  return kFused ? vfmaq_f64(c, a, b) : a * b + c;
}

// A number goes into the top 16 bits of 64, which keeps its sign, and the rest count as a fraction.
NEON_INLINE float64x2_t to_doubles(int16x8_t numbers, int pair) {
  constexpr uint64_t kFraction = (uint64_t{1} << 48) - 1;
  const uint64x2_t places = (uint64x2_t{0x0100, 0x0302} + 0x0404 * pair) << 48 | kFraction;
  const int8x16_t moved = vqtbl1q_s8(vreinterpretq_s8_s16(numbers), vreinterpretq_u8_u64(places));
  return vcvtq_n_f64_s64(vreinterpretq_s64_s8(moved), 48);
}

// The four neighbours in one row of the input for each of eight pixels.
class Neighbours {
 public:
  NEON_INLINE Neighbours(const uint8_t* row, const int32_t* offsets) {
    const auto word = [=](int i) {
      uint32_t bytes;
      std::memcpy(&bytes, row + offsets[i], sizeof bytes);
      return bytes;
    };
    const uint16x8_t first = vreinterpretq_u16_u32(uint32x4_t{word(0), word(1), word(2), word(3)});
    const uint16x8_t second = vreinterpretq_u16_u32(uint32x4_t{word(4), word(5), word(6), word(7)});
    left_ = vuzp1q_u16(first, second);
    right_ = vuzp2q_u16(first, second);
  }

  NEON_INLINE int16x8_t before() const { return vreinterpretq_s16_u16(left_ & 0xff); }
  NEON_INLINE int16x8_t first() const { return vreinterpretq_s16_u16(left_ >> 8); }
  NEON_INLINE int16x8_t second() const { return vreinterpretq_s16_u16(right_ & 0xff); }
  NEON_INLINE int16x8_t after() const { return vreinterpretq_s16_u16(right_ >> 8); }

 private:
  uint16x8_t left_, right_;
};

using Run = std::array<float64x2_t, kPairs>;

template <bool kFused, bool kCubic>
NEON_INLINE Run interpolate_row(const Neighbours& row, const double* fractions) {
  const int16x8_t fall = row.before() - row.first(), both = fall + row.second() - row.after();
  Run values;
#pragma GCC unroll 4
  for (int p = 0; p < kPairs; ++p) {
    const float64x2_t t = vld1q_f64(fractions + 2 * p);
    float64x2_t sum = to_doubles(kCubic ? -both : row.second() - row.first(), p);
    if (kCubic) {
      sum = multiply_add<kFused>(t, sum, to_doubles(fall + both, p));
      sum = multiply_add<kFused>(t, sum, to_doubles(row.second() - row.before(), p));
    }
    values[p] = multiply_add<kFused>(t, sum, to_doubles(row.first(), p));
  }
  return values;
}

template <bool kFused>
NEON_INLINE float64x2_t cubic(float64x2_t before, float64x2_t first, float64x2_t second,
                              float64x2_t after, float64x2_t t) {
  float64x2_t sum = first - before - second + after;
  // Doubling is exact, so fusing it changes nothing.
  sum = multiply_add<kFused>(t, sum, vfmaq_n_f64(second, before - first, 2) - after);
  sum = multiply_add<kFused>(t, sum, second - before);
  return multiply_add<kFused>(t, sum, first);
}

NEON_INLINE uint8x8_t to_levels(const Run& values) {
  const auto whole = [&](int p) {
    return vreinterpretq_s16_s32(vuzp1q_s32(vreinterpretq_s32_s64(vcvtq_s64_f64(values[p])),
                                            vreinterpretq_s32_s64(vcvtq_s64_f64(values[p + 1]))));
  };
  return vqmovun_s16(vuzp1q_s16(whole(0), whole(2)));
}

template <bool kFused, bool kCubic>
void interpolate_as(const uint8_t* plane, ptrdiff_t row_stride, Places places, int count,
                    uint8_t* to) {
  for (ptrdiff_t next = 0; next < count; next += kRun) {
    const ptrdiff_t x = std::min<ptrdiff_t>(next, count - kRun);
    constexpr int kRows = kCubic ? 4 : 2;
    Run rows[kRows], values;
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const Neighbours row(plane + (r - kCubic) * row_stride - 1, places.offsets + x);
      rows[r] = interpolate_row<kFused, kCubic>(row, places.right + x);
    }
#pragma GCC unroll 4
    for (int p = 0; p < kPairs; ++p) {
      const float64x2_t t = vld1q_f64(places.below + x + 2 * p);
      if constexpr (kCubic) {
        values[p] = cubic<kFused>(rows[0][p], rows[1][p], rows[2][p], rows[3][p], t);
      } else {
        values[p] = multiply_add<kFused>(rows[1][p] - rows[0][p], t, rows[0][p]);
      }
    }
    vst1_u8(to + x, to_levels(values));
  }
}

bool are_whole(const double* fractions, int count) {
  return std::all_of(fractions, fractions + count, [](double part) { return part == 0; });
}

}  // namespace

void interpolate(const uint8_t* plane, ptrdiff_t row_stride, const Places& places, int count,
                 bool is_cubic, bool fused, uint32_t* words, uint8_t* to) {
  // The portable form has a short cut for a cubic along one axis.
  if (count < kRun ||
      (is_cubic && (are_whole(places.below, count) || are_whole(places.right, count)))) {
    return portable_kernels().interpolate(plane, row_stride, places, count, is_cubic, fused, words,
                                          to);
  }
  static constexpr std::array kForms{interpolate_as<false, false>, interpolate_as<false, true>,
                                     interpolate_as<true, false>, interpolate_as<true, true>};
  kForms[2 * fused + is_cubic](plane, row_stride, places, count, to);
}

}  // namespace stoker::neon

#endif
