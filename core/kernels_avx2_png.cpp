// Undoes PNG's filters. A pixel needs the finished ones to its left and above it, so a row alone
// cannot fill a vector. Here each byte of a vector is another row, one pixel behind the row above.
#ifdef __x86_64__

#include "avx2.h"

namespace stoker::avx2 {
namespace {

// A tile is this many bytes of every row. Each half of a vector holds as many rows.
constexpr int kTile = 16;
static_assert(Band::kRows == 2 * kTile);

// Swaps rows and columns in each half of the vectors.
[[gnu::always_inline]] AVX2 inline void transpose(__m256i* tile) {
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    __m256i mixed[kTile];
#pragma GCC unroll 8
    for (int i = 0; i < kTile / 2; ++i) {
      mixed[2 * i] = _mm256_unpacklo_epi8(tile[i], tile[i + kTile / 2]);
      mixed[2 * i + 1] = _mm256_unpackhi_epi8(tile[i], tile[i + kTile / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kTile; ++i) tile[i] = mixed[i];
  }
}

// Gives each row the byte of the row above it, and the first row `first`.
AVX2 inline __m256i from_above(__m256i rows, uint8_t first) {
  const __m256i earlier = _mm256_permute2x128_si256(_mm256_set1_epi8(first), rows, 0x20);
  return _mm256_alignr_epi8(rows, earlier, kTile - 1);
}

AVX2 inline __m256i is_at_most_half(__m256i part, __m256i whole) {
  const __m256i excess = _mm256_subs_epu8(part, _mm256_subs_epu8(whole, part));
  return _mm256_cmpeq_epi8(excess, _mm256_setzero_si256());
}

// Paeth's choice is the corner in the middle third between the other two. Outside it, the choice
// is the one that the corner is further from.
AVX2 inline __m256i paeth(__m256i left, __m256i above, __m256i corner) {
  const __m256i low = _mm256_min_epu8(left, above), high = _mm256_max_epu8(left, above);
  const __m256i to_low = _mm256_subs_epu8(corner, low), to_high = _mm256_subs_epu8(high, corner);
  const __m256i unless_high = _mm256_blendv_epi8(corner, low, is_at_most_half(to_high, to_low));
  return _mm256_blendv_epi8(unless_high, high, is_at_most_half(to_low, to_high));
}

// With zero for the neighbours that they ignore, Paeth's formula serves all filters but one.
class Predictor {
 public:
  AVX2 explicit Predictor(const Band& band) {
    uint8_t numbers[Band::kRows];
    for (int r = 0; r < Band::kRows; ++r) numbers[r] = band.from[r * band.from_stride];
    const __m256i filters = load(numbers);
    averages_ = _mm256_cmpeq_epi8(filters, _mm256_set1_epi8(kAverage));
    sees_corner_ = _mm256_cmpeq_epi8(filters, _mm256_set1_epi8(kPaeth));
    sees_left_ = sees_corner_ | _mm256_cmpeq_epi8(filters, _mm256_set1_epi8(kSub));
    sees_above_ = sees_corner_ | _mm256_cmpeq_epi8(filters, _mm256_set1_epi8(kUp));
  }

  AVX2 __m256i operator()(__m256i left, __m256i above, __m256i corner) const {
    // The instruction rounds up, so it rounds down for the complements.
    const __m256i mean = ~_mm256_avg_epu8(~left, ~above);
    return paeth(left & sees_left_, above & sees_above_, corner & sees_corner_) |
           (mean & averages_);
  }

 private:
  __m256i averages_, sees_left_, sees_above_, sees_corner_;
};

template <int kPixel>
AVX2 void unfilter_diagonals(const Band& band) {
  const Predictor predict(band);
  const ptrdiff_t from_stride = band.from_stride - kPixel, to_stride = band.to_stride - kPixel;
  const uint8_t *from = band.from + 1, *top = band.to - band.to_stride;
  uint8_t* to = band.to;
  // Until a row begins, it gets zeros and so gives zeros, which is what lies left of the picture.
  __m256i has_begun = _mm256_setzero_si256(), left[kPixel] = {}, corner[kPixel] = {};
  const int end = band.count + (band.rows - 1) * kPixel;
  for (int at = 0; at < end; at += kTile * kPixel) {
    __m256i bytes[kTile * kPixel];
    for (int first = 0; first < kTile * kPixel; first += kTile) {
      for (int r = 0; r < kTile; ++r) {
        const uint8_t* row = from + at + first + r * from_stride;
        bytes[first + r] = load_lanes(row, row + kTile * from_stride);
      }
      transpose(bytes + first);
    }
    for (int x = 0; x < kTile * kPixel; x += kPixel) {
      has_begun = from_above(has_begun, 0xff);
#pragma GCC unroll 4
      for (int c = 0; c < kPixel; ++c) {
        const __m256i above = from_above(left[c], top[at + x + c]);
        left[c] = _mm256_add_epi8(bytes[x + c] & has_begun, predict(left[c], above, corner[c]));
        corner[c] = above;
        bytes[x + c] = left[c];
      }
    }
    for (int first = 0; first < kTile * kPixel; first += kTile) {
      transpose(bytes + first);
      for (int r = 0; r < kTile; ++r) {
        uint8_t* row = to + at + first + r * to_stride;
        _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(row + kTile * to_stride),
                             reinterpret_cast<__m128i*>(row), bytes[first + r]);
      }
    }
  }
}

bool looks_left(const Band& band) {
  for (int r = 0; r < band.rows; ++r) {
    const uint8_t filter = band.from[r * band.from_stride];
    if (filter != kUnfiltered && filter != kUp) return true;
  }
  return false;
}

}  // namespace

void unfilter(const Band& band) {
  constexpr std::array by_pixel{unfilter_diagonals<1>, unfilter_diagonals<2>, unfilter_diagonals<3>,
                                unfilter_diagonals<4>};
  (looks_left(band) ? by_pixel[band.pixel - 1] : portable_kernels().unfilter)(band);
}

}  // namespace stoker::avx2

#endif
