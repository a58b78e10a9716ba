// AVX2 kernels. Only the marked functions are compiled for AVX2, so the file is safe anywhere.
#include "kernels.h"

#ifndef __x86_64__

const stoker::Kernels* stoker::avx2_kernels() { return nullptr; }

#else

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "colour_loops.h"
#include "loops.h"
#include "warp_loops.h"

#define AVX2 [[gnu::target("avx2,fma")]]

namespace stoker {
namespace {

// pmaddwd takes 16-bit factors, so a 22-bit weight is applied as two 11-bit halves.
constexpr int kLowBits = 11;
constexpr int kGroup = 8;

int16_t high_half(int32_t weight) { return weight >> kLowBits; }
int16_t low_half(int32_t weight) { return weight & ((1 << kLowBits) - 1); }

// Sixteen 16-bit weights, as both halves.
struct alignas(32) SplitWeights {
  int16_t high[16];
  int16_t low[16];
  void set(int slot, int32_t weight) {
    high[slot] = high_half(weight);
    low[slot] = low_half(weight);
  }
};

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

// Eight weighted sums in the making.
struct Sums {
  __m256i high, low;
  AVX2 Sums() : high(_mm256_setzero_si256()), low(_mm256_setzero_si256()) {}
  AVX2 void add(__m256i pixel_pairs, __m256i high_weights, __m256i low_weights) {
    high = _mm256_add_epi32(high, _mm256_madd_epi16(pixel_pairs, high_weights));
    low = _mm256_add_epi32(low, _mm256_madd_epi16(pixel_pairs, low_weights));
  }
  AVX2 __m256i total() const { return _mm256_add_epi32(_mm256_slli_epi32(high, kLowBits), low); }
};

// Rounds and clips four vectors of totals. Each lane gets four bytes of each, in order.
AVX2 inline __m256i to_levels(__m256i a, __m256i b, __m256i c, __m256i d) {
  // The rounding shift is finished on 16-bit values, which takes half as many instructions.
  constexpr int kFirstShift = kWeightBits - 1;
  const __m256i half = _mm256_set1_epi16(1 << 14);
  const __m256i ab =
      _mm256_packs_epi32(_mm256_srai_epi32(a, kFirstShift), _mm256_srai_epi32(b, kFirstShift));
  const __m256i cd =
      _mm256_packs_epi32(_mm256_srai_epi32(c, kFirstShift), _mm256_srai_epi32(d, kFirstShift));
  return _mm256_packus_epi16(_mm256_mulhrs_epi16(ab, half), _mm256_mulhrs_epi16(cd, half));
}

int32_t weight_of(const Taps& taps, int output, int tap) {
  if (output >= taps.count || tap >= taps.width) return 0;
  return taps.weights[static_cast<size_t>(output) * taps.width + tap];
}

int first_of(const Taps& taps, int output) { return taps.first[std::min(output, taps.count - 1)]; }

// Eight neighbouring outputs whose inputs are close enough to be shuffled out of two loads.
struct alignas(32) NarrowGroup {
  uint8_t shuffle[32];
  int low_lane, high_lane;
};

bool fits_narrow_groups(const Taps& taps) {
  for (int x = 0; x < taps.count; x += 4) {
    if (first_of(taps, x + 3) - taps.first[x] + 2 > 16) return false;
  }
  return true;
}

void prepare_narrow(const Taps& taps, int x, int pairs, NarrowGroup& group, SplitWeights* weights) {
  constexpr uint8_t kZero = 0x80;
  group.low_lane = first_of(taps, x);
  group.high_lane = first_of(taps, x + 4);
  for (int i = 0; i < kGroup; ++i) {
    const uint8_t offset = first_of(taps, x + i) - (i < 4 ? group.low_lane : group.high_lane);
    const uint8_t pair[] = {offset, kZero, static_cast<uint8_t>(offset + 1), kZero};
    std::memcpy(group.shuffle + 4 * i, pair, sizeof pair);
    for (int t = 0; t < 2 * pairs; ++t)
      weights[t / 2].set(2 * i + t % 2, weight_of(taps, x + i, t));
  }
}

// Four rows at a time, so that they share the loads of the weights. kPairs 0 means any number.
template <int kPairs>
AVX2 void across_narrow(const uint8_t* const* in, uint8_t* const* out, const NarrowGroup* groups,
                        int group_count, const SplitWeights* weights, int pairs) {
  if (kPairs) pairs = kPairs;
  const uint8_t* const rows[] = {in[0], in[1], in[2], in[3]};
  const __m256i by_row = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  for (int g = 0; g < group_count; ++g) {
    const __m256i shuffle = load(groups[g].shuffle);
    const ptrdiff_t low_lane = groups[g].low_lane, high_lane = groups[g].high_lane;
    Sums sums[4];
    for (int p = 0; p < pairs; ++p, ++weights) {
      const __m256i high = load(weights->high), low = load(weights->low);
      for (int r = 0; r < 4; ++r) {
        const __m256i pixels = load_lanes(rows[r] + low_lane + 2 * p, rows[r] + high_lane + 2 * p);
        sums[r].add(_mm256_shuffle_epi8(pixels, shuffle), high, low);
      }
    }
    alignas(32) uint64_t levels[4];
    _mm256_store_si256(
        reinterpret_cast<__m256i*>(levels),
        _mm256_permutevar8x32_epi32(
            to_levels(sums[0].total(), sums[1].total(), sums[2].total(), sums[3].total()), by_row));
    for (int r = 0; r < 4; ++r) std::memcpy(out[r] + kGroup * g, levels + r, kGroup);
  }
}

void resample_across_narrow(const Image& from, const Taps& taps, const Image& to,
                            Scratch& scratch) {
  const int group_count = (taps.count + kGroup - 1) / kGroup, pairs = (taps.width + 1) / 2;
  auto* groups = scratch.take<NarrowGroup>(group_count);
  auto* weights = scratch.take<SplitWeights>(static_cast<size_t>(group_count) * pairs);
  for (int g = 0; g < group_count; ++g) {
    prepare_narrow(taps, kGroup * g, pairs, groups[g], weights + static_cast<size_t>(g) * pairs);
  }
  constexpr std::array unrolled{across_narrow<0>, across_narrow<1>, across_narrow<2>,
                                across_narrow<3>};
  const auto run = unrolled[pairs < std::ssize(unrolled) ? pairs : 0];
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height(); y += 4) {
      const uint8_t* in[4];
      uint8_t* out[4];
      for (int r = 0; r < 4; ++r) {
        in[r] = from.row(c, std::min(y + r, to.height() - 1));
        out[r] = to.row(c, std::min(y + r, to.height() - 1));
      }
      run(in, out, groups, group_count, weights, pairs);
    }
  }
}

// Outputs x and x + 4 take a lane each, and eight taps at a time.
AVX2 void across_wide(const uint8_t* in, uint8_t* out, const Taps& taps, int runs,
                      const SplitWeights* weights) {
  for (int x = 0; x < taps.count; x += kGroup) {
    __m256i totals[4];
    for (int i = 0; i < 4; ++i) {
      const uint8_t* low_lane = in + first_of(taps, x + i);
      const uint8_t* high_lane = in + first_of(taps, x + i + 4);
      Sums sums;
      for (int r = 0; r < runs; ++r, ++weights) {
        const __m128i pixels =
            _mm_unpacklo_epi64(load_8_bytes(low_lane + 8 * r), load_8_bytes(high_lane + 8 * r));
        sums.add(_mm256_cvtepu8_epi16(pixels), load(weights->high), load(weights->low));
      }
      totals[i] = sums.total();
    }
    const __m256i all = _mm256_hadd_epi32(_mm256_hadd_epi32(totals[0], totals[1]),
                                          _mm256_hadd_epi32(totals[2], totals[3]));
    const __m256i levels = to_levels(all, all, all, all);
    const int32_t halves[] = {_mm256_extract_epi32(levels, 0), _mm256_extract_epi32(levels, 4)};
    std::memcpy(out + x, halves, sizeof halves);
  }
}

void resample_across_wide(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  const int runs = (taps.width + 7) / 8;
  auto* weights = scratch.take<SplitWeights>(static_cast<size_t>(taps.count + kGroup) / 2 * runs);
  SplitWeights* next = weights;
  for (int x = 0; x < taps.count; x += kGroup) {
    for (int i = 0; i < 4; ++i, next += runs) {
      for (int t = 0; t < 8 * runs; ++t) {
        next[t / 8].set(t % 8, weight_of(taps, x + i, t));
        next[t / 8].set(t % 8 + 8, weight_of(taps, x + i + 4, t));
      }
    }
  }
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height(); ++y) {
      across_wide(from.row(c, y), to.row(c, y), taps, runs, weights);
    }
  }
}

void resample_across(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  (fits_narrow_groups(taps) ? resample_across_narrow : resample_across_wide)(from, taps, to,
                                                                             scratch);
}

struct RowPair {
  ptrdiff_t upper, lower;
  int32_t high_weights, low_weights;
};

int32_t both(int16_t first, int16_t second) {
  return static_cast<uint16_t>(first) | static_cast<uint32_t>(second) << 16;
}

AVX2 inline void add_rows(Sums (&sums)[4], const uint8_t* in, const RowPair& pair) {
  const __m256i zero = _mm256_setzero_si256();
  const __m256i upper = load(in + pair.upper), lower = load(in + pair.lower);
  const __m256i high = _mm256_set1_epi32(pair.high_weights);
  const __m256i low = _mm256_set1_epi32(pair.low_weights);
  const __m256i left = _mm256_unpacklo_epi8(upper, lower);
  const __m256i right = _mm256_unpackhi_epi8(upper, lower);
  sums[0].add(_mm256_unpacklo_epi8(left, zero), high, low);
  sums[1].add(_mm256_unpackhi_epi8(left, zero), high, low);
  sums[2].add(_mm256_unpacklo_epi8(right, zero), high, low);
  sums[3].add(_mm256_unpackhi_epi8(right, zero), high, low);
}

AVX2 void down_row(const uint8_t* in, const RowPair* pairs, int count, uint8_t* out, int width) {
  for (int x = 0; x < width; x += 32) {
    Sums sums[4];
    add_rows(sums, in + x, pairs[0]);
    for (int p = 1; p < count; ++p) add_rows(sums, in + x, pairs[p]);
    _mm256_storeu_si256(
        reinterpret_cast<__m256i*>(out + x),
        to_levels(sums[0].total(), sums[1].total(), sums[2].total(), sums[3].total()));
  }
}

void resample_down(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  auto* pairs = scratch.take<RowPair>((taps.width + 1) / 2);
  for (int y = 0; y < taps.count; ++y) {
    int used = taps.width;
    while (used > 1 && weight_of(taps, y, used - 1) == 0) --used;
    int count = 0;
    for (int t = 0; t < used; t += 2) {
      const int32_t upper = weight_of(taps, y, t), lower = weight_of(taps, y, t + 1);
      pairs[count++] = {t * from.row_stride, std::min(t + 1, used - 1) * from.row_stride,
                        both(high_half(upper), high_half(lower)),
                        both(low_half(upper), low_half(lower))};
    }
    for (int c = 0; c < to.channels; ++c) {
      down_row(from.row(c, taps.first[y]), pairs, count, to.row(c, y), to.width());
    }
  }
}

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

AVX2 inline void store(void* to, __m256i bytes) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), bytes);
}

// Sixteen times three parts of `near` and one of `far`.
AVX2 inline __m256i three_to_one(const uint8_t* near, const uint8_t* far) {
  const __m256i nearer =
      _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(near)));
  const __m256i further =
      _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(far)));
  return _mm256_add_epi16(_mm256_mullo_epi16(nearer, _mm256_set1_epi16(3)), further);
}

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

struct Colours {
  __m256i red, green, blue;
};

// Sixteen pixels, not yet clipped. Whole multiples are taken out of the factors to fit 16 bits.
AVX2 inline Colours to_colours(__m256i luma, __m256i cb, __m256i cr) {
  constexpr int kOne = 1 << 16;
  // With one fractional bit less, these still round each of the 256 levels as the full ones do.
  const __m256i red_by_cr = _mm256_set1_epi16((kRedByCr - kOne) / 2);
  const __m256i blue_by_cb = _mm256_set1_epi16((kBlueByCb - 2 * kOne) / 2);
  const __m256i green_by_both = _mm256_set1_epi32(both(kGreenByCb, kGreenByCr + kOne));
  const __m256i half = _mm256_set1_epi32(kOne / 2), middle = _mm256_set1_epi16(kLevels / 2);
  cb = _mm256_sub_epi16(cb, middle);
  cr = _mm256_sub_epi16(cr, middle);
  const __m256i low = _mm256_madd_epi16(_mm256_unpacklo_epi16(cb, cr), green_by_both);
  const __m256i high = _mm256_madd_epi16(_mm256_unpackhi_epi16(cb, cr), green_by_both);
  const __m256i green = _mm256_packs_epi32(_mm256_srai_epi32(_mm256_add_epi32(low, half), 16),
                                           _mm256_srai_epi32(_mm256_add_epi32(high, half), 16));
  return {_mm256_add_epi16(_mm256_add_epi16(luma, cr), _mm256_mulhrs_epi16(cr, red_by_cr)),
          _mm256_add_epi16(_mm256_sub_epi16(luma, cr), green),
          _mm256_add_epi16(_mm256_add_epi16(luma, _mm256_add_epi16(cb, cb)),
                           _mm256_mulhrs_epi16(cb, blue_by_cb))};
}

AVX2 void ycc_to_rgb(const uint8_t* luma, const uint8_t* cb, const uint8_t* cr, int count,
                     uint8_t* red, uint8_t* green, uint8_t* blue) {
  const __m256i zero = _mm256_setzero_si256();
  for (ptrdiff_t x = 0; x < count; x += 32) {
    const __m256i y = load(luma + x), b = load(cb + x), r = load(cr + x);
    const Colours low = to_colours(_mm256_unpacklo_epi8(y, zero), _mm256_unpacklo_epi8(b, zero),
                                   _mm256_unpacklo_epi8(r, zero));
    const Colours high = to_colours(_mm256_unpackhi_epi8(y, zero), _mm256_unpackhi_epi8(b, zero),
                                    _mm256_unpackhi_epi8(r, zero));
    store(red + x, _mm256_packus_epi16(low.red, high.red));
    store(green + x, _mm256_packus_epi16(low.green, high.green));
    store(blue + x, _mm256_packus_epi16(low.blue, high.blue));
  }
}

template <bool kMirrored, bool kStream>
AVX2 void rows_to_float(const uint8_t* in, ptrdiff_t row_stride, int height, ptrdiff_t width,
                        const FloatLevels& levels, float* to) {
  const __m256 scale_high = _mm256_set1_ps(levels.scale_high);
  const __m256 scale_low = _mm256_set1_ps(levels.scale_low);
  const __m256 shift = _mm256_set1_ps(levels.shift);
  const __m256 gain_high = _mm256_set1_ps(levels.gain_high);
  const __m256 gain_low = _mm256_set1_ps(levels.gain_low);
  const __m256i widen = _mm256_or_si256(_mm256_set1_epi32(~0xff),
                                        kMirrored ? _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0)
                                                  : _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  for (int y = 0; y < height; ++y, in += row_stride, to += width) {
    for (ptrdiff_t next = 0; next < width; next += 8) {
      const ptrdiff_t x = kStream ? next : std::min(next, width - 8);
      const __m256i bytes = _mm256_broadcastq_epi64(load_8_bytes(kMirrored ? in - x - 7 : in + x));
      __m256 value = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, widen));
      value = _mm256_fmadd_ps(value, scale_high, _mm256_mul_ps(value, scale_low));
      value = _mm256_sub_ps(value, shift);
      value = _mm256_fmadd_ps(value, gain_high, _mm256_mul_ps(value, gain_low));
      kStream ? _mm256_stream_ps(to + x, value) : _mm256_storeu_ps(to + x, value);
    }
  }
  if (kStream) _mm_sfence();
}

void to_float(const Image& from, int channel, const FloatLevels& levels, float* to,
              bool bypass_cache) {
  const bool mirrored = from.column_stride < 0;
  const bool one_run = from.row_stride == from.width() * from.column_stride;
  const int height = one_run ? 1 : from.height();
  const ptrdiff_t width = static_cast<ptrdiff_t>(from.width()) * (one_run ? from.height() : 1);
  if (!levels.has_formula || width < 8) {
    return portable_kernels().to_float(from, channel, levels, to, bypass_cache);
  }
  const bool stream = bypass_cache && width % 8 == 0 && reinterpret_cast<uintptr_t>(to) % 32 == 0;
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
      .split_rgb = split_rgb,
      .split_rgbx = vectorised<loops::split_rgbx>,
      .copy_until = copy_until,
      .double_width = double_width,
      .ycc_to_rgb = ycc_to_rgb,
      .mirror = vectorised<loops::mirror>,
      .look_up = look_up,
      .luma = vectorised<loops::luma>,
      .blend = vectorised<loops::blend>,
      .smooth = vectorised<loops::smooth>,
      .shift_hue = vectorised<loops::shift_hue>,
      .summarise = vectorised<loops::summarise>,
      .find_places = vectorised<loops::find_places>,
      .interpolate = vectorised<loops::interpolate>,
      .to_float = to_float,
      .twister = vectorised<loops::twister>,
  };
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &table : nullptr;
}

}  // namespace stoker

#endif
