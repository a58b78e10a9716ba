// JPEG's inverse DCT with AVX2. Each half of a vector belongs to one block of a pair.
#ifdef __x86_64__

#include "avx2.h"

namespace stoker::avx2 {
namespace {

using namespace jpeg;

#define AVX2_INLINE AVX2 [[gnu::always_inline]] inline

// Four lines of each block, as 16-bit frequencies side by side: 0 and 2, 1 and 3, 4 and 6, 5 and 7.
struct Frequencies {
  __m256i even, odd, high_even, high_odd;
};

// The same lines' eight samples, in 32 bits.
struct Samples {
  __m256i at[kBlockSide];
};

// The extremes so far, which are judged once for a whole run of pairs.
struct Extremes {
  __m256i excess, lowest, highest;
};

AVX2_INLINE __m256i weigh(__m256i frequencies, int sample, int first) {
  const int32_t factors = both(kBasis[sample][first], kBasis[sample][first + 2]);
  return _mm256_madd_epi16(frequencies, _mm256_set1_epi32(factors));
}

template <bool kHasHigh, int kShift>
AVX2_INLINE Samples transform(const Frequencies& lines, __m256i bias) {
  Samples samples;
#pragma GCC unroll 4
  for (int i = 0; i < kBlockSide / 2; ++i) {
    __m256i even = weigh(lines.even, i, 0), odd = weigh(lines.odd, i, 1);
    if (kHasHigh) {
      even = _mm256_add_epi32(even, weigh(lines.high_even, i, 4));
      odd = _mm256_add_epi32(odd, weigh(lines.high_odd, i, 5));
    }
    even = _mm256_add_epi32(even, bias);
    samples.at[i] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), kShift);
    samples.at[kBlockSide - 1 - i] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), kShift);
  }
  return samples;
}

AVX2_INLINE __m256i* runs_of(BlockPair& pair) {
  return reinterpret_cast<__m256i*>(pair.values.data());
}

AVX2_INLINE __m256i dequantise(BlockPair& pair, const BlockPair& steps, int run,
                               Extremes& extremes) {
  static_assert(kCoefficientBound == 1 << 14, "the rounded high half is zero up to this bound");
  const __m256i values = runs_of(pair)[run], step = load(&steps.values[run * 16]);
  runs_of(pair)[run] = _mm256_setzero_si256();
  extremes.excess = _mm256_or_si256(extremes.excess, _mm256_mulhrs_epi16(values, step));
  return _mm256_mullo_epi16(values, step);
}

// The first four columns, or the last four.
template <bool kHasHigh, bool kIsFirst>
AVX2_INLINE Samples transform_columns(BlockPair& pair, const BlockPair& steps, Extremes& extremes) {
  constexpr int kRun = kIsFirst ? 0 : 4, kHalf = 1 << (kColumnShift - 1);
  Frequencies columns{};
  columns.even = dequantise(pair, steps, kRun, extremes);
  columns.odd = dequantise(pair, steps, kRun + 1, extremes);
  if (kHasHigh) {
    columns.high_even = dequantise(pair, steps, kRun + 2, extremes);
    columns.high_odd = dequantise(pair, steps, kRun + 3, extremes);
  }
  // Column 0 counts equally in every sample of a row, so it carries the rows' rounding and the 128.
  constexpr int kCarried = ((kLevels + 1) << (kRowShift - 1)) / kBasis[0][0] << kColumnShift;
  constexpr int kFirst = kHalf + (kIsFirst ? kCarried : 0);
  const __m256i bias = _mm256_setr_epi32(kFirst, kHalf, kHalf, kHalf, kFirst, kHalf, kHalf, kHalf);
  return transform<kHasHigh, kColumnShift>(columns, bias);
}

// From four rows of four 32-bit columns, those columns as pairs of 16-bit frequencies.
AVX2_INLINE void transpose(const __m256i* rows, __m256i& even, __m256i& odd) {
  const __m256 upper = _mm256_castsi256_ps(_mm256_packs_epi32(rows[0], rows[1]));
  const __m256 lower = _mm256_castsi256_ps(_mm256_packs_epi32(rows[2], rows[3]));
  even = _mm256_castps_si256(_mm256_shuffle_ps(upper, lower, _MM_SHUFFLE(2, 0, 2, 0)));
  odd = _mm256_castps_si256(_mm256_shuffle_ps(upper, lower, _MM_SHUFFLE(3, 1, 3, 1)));
}

// From four 32-bit columns of four rows, the rows' bytes.
AVX2_INLINE __m256i to_bytes(const __m256i* columns, Extremes& extremes) {
  const __m256i left = _mm256_packs_epi32(columns[0], columns[1]);
  const __m256i right = _mm256_packs_epi32(columns[2], columns[3]);
  extremes.lowest = _mm256_min_epi16(extremes.lowest, _mm256_min_epi16(left, right));
  extremes.highest = _mm256_max_epi16(extremes.highest, _mm256_max_epi16(left, right));
  const __m128i by_row = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return _mm256_shuffle_epi8(_mm256_packus_epi16(left, right), _mm256_broadcastsi128_si256(by_row));
}

AVX2_INLINE void store_two_rows(__m256i rows, uint8_t* to, ptrdiff_t row_stride) {
  rows = _mm256_permute4x64_epi64(rows, _MM_SHUFFLE(3, 1, 2, 0));
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(to + row_stride), reinterpret_cast<__m128i*>(to),
                       rows);
}

template <bool kHasHigh>
AVX2_INLINE void transform_pair(BlockPair& pair, const BlockPair& steps, uint8_t* to,
                                ptrdiff_t row_stride, Extremes& extremes) {
  Frequencies rows[2]{};
  const Samples left = transform_columns<kHasHigh, true>(pair, steps, extremes);
  transpose(left.at, rows[0].even, rows[0].odd);
  transpose(left.at + 4, rows[1].even, rows[1].odd);
  if (kHasHigh) {
    const Samples right = transform_columns<kHasHigh, false>(pair, steps, extremes);
    transpose(right.at, rows[0].high_even, rows[0].high_odd);
    transpose(right.at + 4, rows[1].high_even, rows[1].high_odd);
  }
#pragma GCC unroll 2
  for (int half = 0; half < 2; ++half, to += 4 * row_stride) {
    const Samples samples = transform<kHasHigh, kRowShift>(rows[half], _mm256_setzero_si256());
    const __m256i first = to_bytes(samples.at, extremes), last = to_bytes(samples.at + 4, extremes);
    store_two_rows(_mm256_unpacklo_epi32(first, last), to, row_stride);
    store_two_rows(_mm256_unpackhi_epi32(first, last), to + 2 * row_stride, row_stride);
  }
}

// Whether either block has a coefficient outside its first four rows and columns.
AVX2_INLINE bool has_high_frequencies(BlockPair& pair) {
  __m256i any = runs_of(pair)[2];
#pragma GCC unroll 5
  for (int run = 3; run < 8; ++run) any = _mm256_or_si256(any, runs_of(pair)[run]);
  return !_mm256_testz_si256(any, any);
}

}  // namespace

AVX2 bool inverse_dct(BlockPair* pairs, int count, const BlockPair& steps, uint8_t* to,
                      ptrdiff_t row_stride) {
  Extremes extremes{};
  for (int i = 0; i < count; ++i, to += 2 * kBlockSide) {
    if (has_high_frequencies(pairs[i])) {
      transform_pair<true>(pairs[i], steps, to, row_stride, extremes);
    } else {
      transform_pair<false>(pairs[i], steps, to, row_stride, extremes);
    }
  }
  const __m256i least = _mm256_set1_epi16(kLevels / 2 - kSampleBound);
  const __m256i most = _mm256_set1_epi16(kLevels / 2 + kSampleBound - 1);
  const __m256i beyond = _mm256_or_si256(_mm256_cmpgt_epi16(least, extremes.lowest),
                                         _mm256_cmpgt_epi16(extremes.highest, most));
  const __m256i faults = _mm256_or_si256(extremes.excess, beyond);
  return _mm256_testz_si256(faults, faults);
}

}  // namespace stoker::avx2

#endif
