// Pillow's two resampling passes with AVX2.
#ifdef __x86_64__

#include <algorithm>
#include <cstring>

#include "avx2.h"

namespace stoker::avx2 {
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
  return taps.weight(output, tap);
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
                                across_narrow<3>, across_narrow<4>, across_narrow<5>};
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

struct RowPair {
  ptrdiff_t upper, lower;
  int32_t high_weights, low_weights;
};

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

}  // namespace

void resample_across(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  if (bilinear_across(from, taps, to, scratch)) return;
  (fits_narrow_groups(taps) ? resample_across_narrow : resample_across_wide)(from, taps, to,
                                                                             scratch);
}

void resample_down(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  if (bilinear_down(from, taps, to, scratch)) return;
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

}  // namespace stoker::avx2

#endif
