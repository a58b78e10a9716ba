// The table of AVX2 kernels, and those that convert pixels.
#include "kernels.h"

#ifndef __x86_64__

const stoker::Kernels* stoker::avx2_kernels() { return nullptr; }

#else

#include <algorithm>

#include "avx2.h"
#include "colour_loops.h"
#include "loops.h"
#include "platform.h"
#include "simd.h"
#include "twister_loops.h"
#include "warp_loops.h"

namespace stoker {
namespace {

using namespace avx2;

// Picks channel `channel` of 16 pixels out of the `part`-th 16 of their 48 bytes.
constexpr std::array<int8_t, 32> rgb_shuffle(int channel, int part) {
  std::array<int8_t, 32> shuffle{};
  for (int i = 0; i < 32; ++i) {
    const int source = 3 * (i % 16) + channel;
    shuffle[i] = source / 16 == part ? source % 16 : -1;
  }
  return shuffle;
}

AVX2 void split_rgb(const uint8_t* rgb, int count, uint8_t* red, ptrdiff_t plane_stride) {
  if (count < 32) return portable_kernels().split_rgb(rgb, count, red, plane_stride);
  static constexpr std::array<int8_t, 32> kShuffles[3][3] = {
      {rgb_shuffle(0, 0), rgb_shuffle(0, 1), rgb_shuffle(0, 2)},
      {rgb_shuffle(1, 0), rgb_shuffle(1, 1), rgb_shuffle(1, 2)},
      {rgb_shuffle(2, 0), rgb_shuffle(2, 1), rgb_shuffle(2, 2)}};
  for (int next = 0; next < count; next += 32) {
    const ptrdiff_t x = std::min(next, count - 32);
    const uint8_t* in = rgb + 3 * x;
    const __m256i parts[] = {load_lanes(in, in + 48), load_lanes(in + 16, in + 64),
                             load_lanes(in + 32, in + 80)};
    for (int c = 0; c < 3; ++c) {
      __m256i plane = _mm256_setzero_si256();
      for (int p = 0; p < 3; ++p) {
        plane = _mm256_or_si256(plane, _mm256_shuffle_epi8(parts[p], load(&kShuffles[c][p])));
      }
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(red + c * plane_stride + x), plane);
    }
  }
}

template <bool kMirrored, bool kStream>
AVX2 void rows_to_float(const uint8_t* in, ptrdiff_t row_stride, int height, ptrdiff_t width,
                        const FloatLevels& levels, float* to) {
  const FloatFormula formula(levels);
  for (int y = 0; y < height; ++y, in += row_stride, to += width) {
    formula.convert<kMirrored, kStream>(in, width, to);
  }
}

void to_float(const Image& from, int channel, const FloatLevels& levels, float* to,
              bool bypass_cache) {
  const bool mirrored = from.column_stride < 0;
  const bool one_run = from.row_stride == from.width() * from.column_stride;
  const int height = one_run ? 1 : from.height();
  const ptrdiff_t width = static_cast<ptrdiff_t>(from.width()) * (one_run ? from.height() : 1);
  if (!levels.has_formula || width < FloatFormula::kShortest) {
    return portable_kernels().to_float(from, channel, levels, to, bypass_cache);
  }
  const bool stream = bypass_cache && FloatFormula::can_stream(to, width);
  constexpr std::array variants{rows_to_float<false, false>, rows_to_float<false, true>,
                                rows_to_float<true, false>, rows_to_float<true, true>};
  variants[2 * mirrored + stream](from.row(channel, 0), from.row_stride, height, width, levels, to);
}

// A shuffle looks up 16 entries, and gives zero where the index has its top bit set.
AVX2 void look_up(const uint8_t* from, int count, const uint8_t* table, uint8_t* to) {
  const __m256i sixteen = _mm256_set1_epi8(16), in_range = _mm256_set1_epi8(0x70);
  for (int x = 0; x < count; x += 32) {
    __m256i levels = load(from + x), found = _mm256_setzero_si256();
    for (int part = 0; part < kLevels; part += 16) {
      const __m256i entries = _mm256_broadcastsi128_si256(
          _mm_loadu_si128(reinterpret_cast<const __m128i*>(table + part)));
      found =
          _mm256_or_si256(found, _mm256_shuffle_epi8(entries, _mm256_adds_epu8(levels, in_range)));
      levels = _mm256_sub_epi8(levels, sixteen);
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + x), found);
  }
}

// Pillow's weights add up to 65536, so the differences from green need only two of them.
AVX2 inline __m256i luma_of_words(__m256i red, __m256i green, __m256i blue) {
  const __m256i weights = _mm256_set1_epi32(both(19595, 7471)), half = _mm256_set1_epi32(32768);
  const __m256i more_red = _mm256_sub_epi16(red, green), more_blue = _mm256_sub_epi16(blue, green);
  const __m256i low = _mm256_madd_epi16(_mm256_unpacklo_epi16(more_red, more_blue), weights);
  const __m256i high = _mm256_madd_epi16(_mm256_unpackhi_epi16(more_red, more_blue), weights);
  return _mm256_add_epi16(green,
                          _mm256_packs_epi32(_mm256_srai_epi32(_mm256_add_epi32(low, half), 16),
                                             _mm256_srai_epi32(_mm256_add_epi32(high, half), 16)));
}

AVX2 void luma(const uint8_t* red, ptrdiff_t plane_stride, int count, bool on_tensor, uint8_t* to) {
  if (on_tensor || count < 32) return loops::luma(red, plane_stride, count, on_tensor, to);
  const __m256i zero = _mm256_setzero_si256();
  for (int next = 0; next < count; next += 32) {
    const int x = std::min(next, count - 32);
    const __m256i r = load(red + x), g = load(red + plane_stride + x);
    const __m256i b = load(red + 2 * plane_stride + x);
    const __m256i low = luma_of_words(_mm256_unpacklo_epi8(r, zero), _mm256_unpacklo_epi8(g, zero),
                                      _mm256_unpacklo_epi8(b, zero));
    const __m256i high = luma_of_words(_mm256_unpackhi_epi8(r, zero), _mm256_unpackhi_epi8(g, zero),
                                       _mm256_unpackhi_epi8(b, zero));
    store(to + x, _mm256_packus_epi16(low, high));
  }
}

// Pillow's blend of the `quarter`-th four bytes of each lane.
AVX2 inline __m256i blend_quarter(__m256i pixels, __m256i base, __m256 factor, int quarter) {
  const __m256i widen = _mm256_add_epi32(_mm256_set1_epi32(~0xff | 4 * quarter),
                                         _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3));
  const __m256 from = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(base, widen));
  const __m256 way = _mm256_sub_ps(_mm256_cvtepi32_ps(_mm256_shuffle_epi8(pixels, widen)), from);
  return _mm256_cvttps_epi32(_mm256_add_ps(from, _mm256_mul_ps(factor, way)));
}

AVX2 void blend(const uint8_t* pixels, const uint8_t* base, int count, double factor, Blend form,
                uint8_t* to) {
  if (form != Blend::kPillow || count < 32) {
    return loops::blend(pixels, base, count, factor, form, to);
  }
  const __m256 own = _mm256_set1_ps(factor);
  for (int next = 0; next < count; next += 32) {
    const int x = std::min(next, count - 32);
    const __m256i p = load(pixels + x), b = load(base + x);
    const __m256i low =
        _mm256_packs_epi32(blend_quarter(p, b, own, 0), blend_quarter(p, b, own, 1));
    const __m256i high =
        _mm256_packs_epi32(blend_quarter(p, b, own, 2), blend_quarter(p, b, own, 3));
    store(to + x, _mm256_packus_epi16(low, high));
  }
}

template <auto kLoop, typename... Arguments>
AVX2 void vectorised(Arguments... arguments) {
  kLoop(arguments...);
}

}  // namespace

const Kernels* avx2_kernels() {
  static constexpr Kernels table{
      .name = "avx2",
      .resample_across = resample_across,
      .resample_down = resample_down,
      .resample_down_to_float = bilinear_down_to_float,
      .split_rgb = split_rgb,
      .split_rgbx = vectorised<loops::split_rgbx>,
      .join_rgb = vectorised<loops::join_rgb>,
      .copy_until = copy_until,
      .inverse_dct = inverse_dct,
      .double_width = double_width,
      .ycc_to_rgb = ycc_to_rgb,
      .unfilter = simd::unfilter,
      .mirror = vectorised<loops::mirror>,
      .look_up = look_up,
      .luma = luma,
      .blend = blend,
      .smooth = vectorised<loops::smooth>,
      .box_mean = vectorised<loops::box_mean>,
      .shift_hue = vectorised<loops::shift_hue>,
      .summarise = vectorised<loops::summarise>,
      .find_places = vectorised<loops::find_places>,
      .interpolate = vectorised<loops::interpolate>,
      .to_float = to_float,
      .normalize = vectorised<loops::normalize>,
      .twister = vectorised<loops::twister>,
      .seed_twisters = vectorised<loops::seed_twisters>,
  };
  return platform::has_avx2_and_fma() ? &table : nullptr;
}

}  // namespace stoker

#endif
