// JPEG's inverse DCT with NEON. Each half of a vector belongs to one block of a pair.
#ifdef __aarch64__

#include "neon.h"

namespace stoker::neon {
namespace {

using namespace jpeg;

// Four lines of each block: a vector for each frequency, or for each sample.
using Lines = std::array<int16x8_t, kBlockSide>;

// The same lines' sums, in 32 bits.
struct Sums {
  NEON_INLINE Sums operator+(Sums other) const {
    return {first + other.first, second + other.second};
  }
  NEON_INLINE Sums operator-(Sums other) const {
    return {first - other.first, second - other.second};
  }
  int32x4_t first, second;
};

// What is judged once for a whole run of pairs.
struct Extremes {
  int16x8_t excess, lowest, highest;
};

// Left to reorder a whole pair's work, compilers run out of registers. This has them finish a value
// here, and for the same reason the multiplications are volatile.
NEON_INLINE void finish_here(int16x8_t& value) { asm volatile("" : "+w"(value)); }

// The sum of some frequencies, each times its lane of a row of kBasis. Given intrinsics, compilers
// copy each factor into a register of its own.
template <int kFrequency, int... kOthers>
NEON_INLINE Sums weigh(const Lines& lines, int16x8_t factors) {
  Sums sums;
  if constexpr (sizeof...(kOthers) == 0) {
    asm volatile("smull %0.4s, %2.4h, %3.h[%c4]\n smull2 %1.4s, %2.8h, %3.h[%c4]"
                 : "=&w"(sums.first), "=w"(sums.second)
                 : "w"(lines[kFrequency]), "x"(factors), "n"(kFrequency));
  } else {
    sums = weigh<kOthers...>(lines, factors);
    asm volatile("smlal %0.4s, %2.4h, %3.h[%c4]\n smlal2 %1.4s, %2.8h, %3.h[%c4]"
                 : "+&w"(sums.first), "+w"(sums.second)
                 : "w"(lines[kFrequency]), "x"(factors), "n"(kFrequency));
  }
  return sums;
}

// Frequencies 0 and 4 have a power of two for their factor.
NEON_INLINE Sums scale(int16x8_t line) {
  static_assert(kBasis[0][0] == 1 << 13 && kBasis[0][4] == 1 << 13);
  return {vshll_n_s16(vget_low_s16(line), 13), vshll_high_n_s16(line, 13)};
}

// The first pass rounds. The second keeps two bits more, because that needs no separate shift.
constexpr int kSpareBits = kRowShift - 16;

template <bool kIsFirstPass>
NEON_INLINE void combine(Sums even, Sums odd, int16x8_t& sample, int16x8_t& opposite) {
  if constexpr (kIsFirstPass) {
    const Sums sum = even + odd, difference = even - odd;
    sample = vqrshrn_high_n_s32(vqrshrn_n_s32(sum.first, kColumnShift), sum.second, kColumnShift);
    opposite = vqrshrn_high_n_s32(vqrshrn_n_s32(difference.first, kColumnShift), difference.second,
                                  kColumnShift);
  } else {
    sample = vaddhn_high_s32(vaddhn_s32(even.first, odd.first), even.second, odd.second);
    opposite = vsubhn_high_s32(vsubhn_s32(even.first, odd.first), even.second, odd.second);
  }
}

template <bool kHasHigh, bool kIsFirstPass>
NEON_INLINE Lines transform(const Lines& lines) {
  Lines samples;
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i) {
    // Samples i and 3 - i share their even terms, but for the sign of frequencies 2 and 6.
    const int16x8_t factors[] = {vld1q_s16(kBasis[i]), vld1q_s16(kBasis[3 - i])};
    Sums level = scale(lines[0]);
    if (kHasHigh) level = i ? level - scale(lines[4]) : level + scale(lines[4]);
    const Sums swing = kHasHigh ? weigh<2, 6>(lines, factors[0]) : weigh<2>(lines, factors[0]);
#pragma GCC unroll 2
    for (int at : {i, 3 - i}) {
      const Sums odd = kHasHigh ? weigh<1, 3, 5, 7>(lines, factors[at != i])
                                : weigh<1, 3>(lines, factors[at != i]);
      combine<kIsFirstPass>(at == i ? level + swing : level - swing, odd, samples[at],
                            samples[kBlockSide - 1 - at]);
    }
  }
  return samples;
}

// Takes the two rows of a run out of the pair.
NEON_INLINE void dequantise(BlockPair& pair, const BlockPair& steps, int run, int16x8_t& upper,
                            int16x8_t& lower, Extremes& extremes) {
  static_assert(kCoefficientBound == 1 << 14, "the rounded high half is zero up to this bound");
  int16x8_t blocks[2];
#pragma GCC unroll 2
  for (int b = 0; b < 2; ++b) {
    const int at = (2 * run + b) * BlockPair::kSecond;
    const int16x8_t values = vld1q_s16(&pair.values[at]), step = vld1q_s16(&steps.values[at]);
    vst1q_s16(&pair.values[at], vdupq_n_s16(0));
    extremes.excess |= vqrdmulhq_s16(values, step);
    blocks[b] = vmulq_s16(values, step);
  }
  finish_here(extremes.excess);
  upper = vuzp1q_s16(blocks[0], blocks[1]);
  lower = vuzp2q_s16(blocks[0], blocks[1]);
}

// From four rows of columns 0, 2, 1 and 3, those columns in their order.
NEON_INLINE void transpose(const int16x8_t* rows, int16x8_t* columns) {
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i) {
    const int32x4_t upper =
        vreinterpretq_s32_s16(i ? vtrn2q_s16(rows[0], rows[1]) : vtrn1q_s16(rows[0], rows[1]));
    const int32x4_t lower =
        vreinterpretq_s32_s16(i ? vtrn2q_s16(rows[2], rows[3]) : vtrn1q_s16(rows[2], rows[3]));
    columns[2 * i] = vreinterpretq_s16_s32(vtrn1q_s32(upper, lower));
    columns[2 * i + 1] = vreinterpretq_s16_s32(vtrn2q_s32(upper, lower));
  }
}

// Transforms the four columns from `first` on, which become frequencies of the two halves' rows.
template <bool kHasHigh>
NEON_INLINE void transform_columns(BlockPair& pair, const BlockPair& steps, int first,
                                   Lines* halves, Extremes& extremes) {
  Lines rows{};
  dequantise(pair, steps, first, rows[0], rows[2], extremes);
  dequantise(pair, steps, first + 1, rows[1], rows[3], extremes);
  if (kHasHigh) {
    dequantise(pair, steps, first + 2, rows[4], rows[6], extremes);
    dequantise(pair, steps, first + 3, rows[5], rows[7], extremes);
  }
  // The first coefficient is eight times the mean, so it can carry the 128 that each sample gets.
  constexpr int16_t kMiddle = 8 * kLevels / 2;
  if (first == 0) rows[0] = vaddq_s16(rows[0], int16x8_t{kMiddle, 0, 0, 0, kMiddle, 0, 0, 0});
  const Lines samples = transform<kHasHigh, true>(rows);
  transpose(&samples[0], &halves[0][first]);
  transpose(&samples[4], &halves[1][first]);
}

// From eight columns of four rows of each block, four rows of both blocks.
NEON_INLINE void store_rows(const Lines& columns, uint8_t* to, ptrdiff_t row_stride,
                            Extremes& extremes) {
  uint8x16_t bytes[4];
#pragma GCC unroll 4
  for (int x = 0; x < 4; ++x) {
    const int16x8_t left = columns[x], right = columns[x + 4];
    extremes.lowest = vminq_s16(extremes.lowest, vminq_s16(left, right));
    extremes.highest = vmaxq_s16(extremes.highest, vmaxq_s16(left, right));
    bytes[x] = vqrshrun_high_n_s16(vqrshrun_n_s16(left, kSpareBits), right, kSpareBits);
  }
  finish_here(extremes.lowest);
  finish_here(extremes.highest);
  // Transposing leaves each row with both blocks' left halves before their right halves.
  const uint8x16_t by_block{0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15};
#pragma GCC unroll 2
  for (int y = 0; y < 2; ++y) {
    const uint16x8_t left =
        vreinterpretq_u16_u8(y ? vtrn2q_u8(bytes[0], bytes[1]) : vtrn1q_u8(bytes[0], bytes[1]));
    const uint16x8_t right =
        vreinterpretq_u16_u8(y ? vtrn2q_u8(bytes[2], bytes[3]) : vtrn1q_u8(bytes[2], bytes[3]));
    vst1q_u8(to + y * row_stride,
             vqtbl1q_u8(vreinterpretq_u8_u16(vtrn1q_u16(left, right)), by_block));
    vst1q_u8(to + (y + 2) * row_stride,
             vqtbl1q_u8(vreinterpretq_u8_u16(vtrn2q_u16(left, right)), by_block));
  }
}

template <bool kHasHigh>
NEON_INLINE void transform_pair(BlockPair& pair, const BlockPair& steps, uint8_t* to,
                                ptrdiff_t row_stride, Extremes& extremes) {
  Lines halves[2]{};
  transform_columns<kHasHigh>(pair, steps, 0, halves, extremes);
  if (kHasHigh) transform_columns<true>(pair, steps, 4, halves, extremes);
  store_rows(transform<kHasHigh, false>(halves[0]), to, row_stride, extremes);
  store_rows(transform<kHasHigh, false>(halves[1]), to + 4 * row_stride, row_stride, extremes);
}

NEON_INLINE bool has_any(int16x8_t values) {
  const uint32x4_t words = vreinterpretq_u32_s16(values);
  return vgetq_lane_u64(vreinterpretq_u64_u32(vpmaxq_u32(words, words)), 0);
}

// Whether either block has a coefficient outside its first four rows and columns.
NEON_INLINE bool has_high_frequencies(const BlockPair& pair) {
  int16x8_t any = vdupq_n_s16(0);
#pragma GCC unroll 12
  for (int at = BlockPair::place(4, 0); at < 2 * kBlockSize; at += 8)
    any |= vld1q_s16(&pair.values[at]);
  // Else compilers keep what they loaded for the transform, which needs the registers.
  asm volatile("" ::: "memory");
  return has_any(any);
}

}  // namespace

bool inverse_dct(BlockPair* pairs, int count, const BlockPair& steps, uint8_t* to,
                 ptrdiff_t row_stride) {
  Extremes extremes{};
  for (int i = 0; i < count; ++i, to += 2 * kBlockSide) {
    if (has_high_frequencies(pairs[i])) {
      transform_pair<true>(pairs[i], steps, to, row_stride, extremes);
    } else {
      transform_pair<false>(pairs[i], steps, to, row_stride, extremes);
    }
  }
  const auto sample = [](int kept) {
    return ((kept + (1 << (kSpareBits - 1))) >> kSpareBits) - kLevels / 2;
  };
  return !has_any(extremes.excess) && sample(vminvq_s16(extremes.lowest)) >= -kSampleBound &&
         sample(vmaxvq_s16(extremes.highest)) < kSampleBound;
}

}  // namespace stoker::neon

#endif
