// JPEG's byte unstuffing, chroma upsampling and colour conversion with AVX2.
#ifdef __x86_64__

#include "avx2.h"

namespace stoker::avx2 {
namespace {

// Sixteen times three parts of `near` and one of `far`.
AVX2 inline __m256i three_to_one(const uint8_t* near, const uint8_t* far) {
  const __m256i nearer =
      _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(near)));
  const __m256i further =
      _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(far)));
  return _mm256_add_epi16(_mm256_mullo_epi16(nearer, _mm256_set1_epi16(3)), further);
}

struct Colours {
  __m256i red, green, blue;
};

// `chroma` has sixteen pairs of signed bytes, Cb and then Cr.
AVX2 inline __m256i weigh(__m256i chroma, uint8_t cb_weight, uint8_t cr_weight) {
  return _mm256_maddubs_epi16(_mm256_set1_epi16(cb_weight | cr_weight << 8), chroma);
}

// Sixteen pixels, not yet clipped. The factors are shortened to fit 16 bits, and still round each
// of the 65,536 pairs of chroma as the full ones do.
AVX2 inline Colours to_colours(__m256i luma, __m256i chroma) {
  const __m256i red = _mm256_mulhrs_epi16(weigh(chroma, 0, 2), _mm256_set1_epi16(kRedByCr / 4));
  const __m256i blue =
      _mm256_mulhrs_epi16(weigh(chroma, 2, 0), _mm256_set1_epi16(kBlueByCb / 4 + 1));
  // Green's two factors are applied a byte at a time.
  constexpr int kByCb = -kGreenByCb / 2, kByCr = -kGreenByCr / 2;
  const __m256i low = weigh(chroma, kByCb % 256, kByCr % 256);
  const __m256i sum =
      _mm256_add_epi16(weigh(chroma, kByCb / 256, kByCr / 256), _mm256_srai_epi16(low, 8));
  const __m256i green = _mm256_mulhrs_epi16(sum, _mm256_set1_epi16(256));
  return {_mm256_add_epi16(luma, red), _mm256_sub_epi16(luma, green), _mm256_add_epi16(luma, blue)};
}

}  // namespace

AVX2 void double_width(const uint8_t* near, const uint8_t* far, int count, int left_bias,
                       int right_bias, uint8_t* to) {
  for (ptrdiff_t x = 0; x < count; x += 16) {
    const __m256i own = _mm256_mullo_epi16(three_to_one(near + x, far + x), _mm256_set1_epi16(3));
    const __m256i left = _mm256_add_epi16(three_to_one(near + x - 1, far + x - 1),
                                          _mm256_add_epi16(own, _mm256_set1_epi16(left_bias)));
    const __m256i right = _mm256_add_epi16(three_to_one(near + x + 1, far + x + 1),
                                           _mm256_add_epi16(own, _mm256_set1_epi16(right_bias)));
    store(to + 2 * x, _mm256_or_si256(_mm256_srli_epi16(left, 4),
                                      _mm256_slli_epi16(_mm256_srli_epi16(right, 4), 8)));
  }
}

AVX2 size_t copy_until(const uint8_t* from, size_t count, uint8_t stop, uint8_t* to) {
  size_t at = 0;
  for (; at + 64 <= count; at += 64) {
    uint64_t found = 0;
    for (int half = 0; half < 64; half += 32) {
      const __m256i bytes = load(from + at + half);
      store(to + at + half, bytes);
      const uint32_t stops = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(stop)));
      found |= uint64_t{stops} << half;
    }
    if (found) return at + __builtin_ctzll(found);
  }
  return at + portable_kernels().copy_until(from + at, count - at, stop, to + at);
}

AVX2 void ycc_to_rgb(const uint8_t* luma, const uint8_t* cb, const uint8_t* cr, int count,
                     uint8_t* red, uint8_t* green, uint8_t* blue) {
  const __m256i zero = _mm256_setzero_si256();
  for (ptrdiff_t x = 0; x < count; x += 32) {
    const __m256i y = load(luma + x);
    const __m256i b = flip_signs(load(cb + x)), r = flip_signs(load(cr + x));
    const Colours low = to_colours(_mm256_unpacklo_epi8(y, zero), _mm256_unpacklo_epi8(b, r));
    const Colours high = to_colours(_mm256_unpackhi_epi8(y, zero), _mm256_unpackhi_epi8(b, r));
    store(red + x, _mm256_packus_epi16(low.red, high.red));
    store(green + x, _mm256_packus_epi16(low.green, high.green));
    store(blue + x, _mm256_packus_epi16(low.blue, high.blue));
  }
}

}  // namespace stoker::avx2

#endif
