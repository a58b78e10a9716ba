// The resampling passes for up to four weights, none negative: bilinear, shrinking by two at most.
//
// pmaddubsw multiplies bytes, and so makes twice as many sums at once as pmaddwd. Each 22-bit
// weight is cut into three digits, (high * 128 + middle) * 128 + low, in such a way that no digit's
// sum leaves 16 bits. Carrying from one sum into the next then gives the exact result.
#ifdef __x86_64__

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <span>

#include "avx2.h"

namespace stoker::avx2 {
namespace {

constexpr int kMostTaps = 4, kDigitBits = 7, kOne = 1 << kWeightBits;
// The outputs whose sums fill a lane, and those whose levels fill a vector.
constexpr int kLane = 8, kRun = 32;

// A digit's weights for two neighbouring taps, for each output: a byte each.
using Digits = uint16_t*;

struct PairDigits {
  // High digits are unsigned and add up to 256. The others are signed and add up to nearly 0.
  Digits high, middle, low;
};
using TapDigits = std::array<PairDigits, 2>;

// The weights of two neighbouring taps, or one digit of them.
struct Pair {
  int32_t first, second;

  int32_t sum() const { return first + second; }
  int32_t magnitude() const { return std::abs(first) + std::abs(second); }
  uint16_t bytes() const { return (first & 0xff) | second << 8; }
  // With the same sum, and neither weight above `most`.
  Pair capped(int32_t most) const {
    const int32_t own = std::min(std::max(first, sum() - most), most);
    return {own, sum() - own};
  }
  // The digits that add up to `total` and leave the most even remainders in the lower `bits`.
  Pair digits(int32_t total, int bits) const {
    const int32_t own = (first - second + ((total + 1) << bits)) >> (bits + 1);
    return {own, total - own};
  }
  Pair minus(Pair digit, int bits) const {
    return {first - (digit.first << bits), second - (digit.second << bits)};
  }
};

int32_t rounded(int32_t value, int bits) { return (value + (1 << (bits - 1))) >> bits; }

// Negative if some levels, weighted by these, would give a sum beyond 255 * `most` either way.
int32_t headroom(Pair a, Pair b, int32_t most) {
  return 2 * most - a.magnitude() - b.magnitude() - std::abs(a.sum() + b.sum());
}

// `weights` has kMostTaps rows, and `digits` six. Returns false if any sum could overflow.
AVX2 bool cut_weights(const int32_t* __restrict weights, ptrdiff_t count,
                      uint16_t* __restrict digits) {
  constexpr int kHighBits = 2 * kDigitBits, kUnit = 1 << kDigitBits;
  // A weight this near to one gives its own pixel whatever the others are, so it may be lowered
  // until its high digit fits a byte. That holds while rounding has kept the sum near one.
  constexpr int32_t kHeaviest = kOne - 4096, kMostDrift = 1024;
  // Turns negative with any of the numbers that must not.
  int32_t signs = 0;
#ifndef __clang__
  // GCC must be told that the rows of digits do not overlap.
#pragma GCC ivdep
#endif
  for (ptrdiff_t i = 0; i < count; ++i) {
    Pair a{weights[i], weights[count + i]}, b{weights[2 * count + i], weights[3 * count + i]};
    signs |= a.first | a.second | b.first | b.second;
    signs |= kMostDrift - std::abs(a.sum() + b.sum() - kOne);
    a = a.capped(kHeaviest);
    b = b.capped(kHeaviest);

    const Pair high_a = a.digits(rounded(a.sum(), kHighBits), kHighBits).capped(UINT8_MAX);
    const Pair high_b = b.digits(kLevels - high_a.sum(), kHighBits).capped(UINT8_MAX);
    a = a.minus(high_a, kHighBits);
    b = b.minus(high_b, kHighBits);
    signs |= high_a.first | high_a.second | high_b.first | high_b.second;
    signs |= headroom(a, b, INT16_MAX * kUnit / UINT8_MAX);

    const Pair middle_a = a.digits(rounded(a.sum(), kDigitBits), kDigitBits);
    const Pair middle_b =
        b.digits(rounded(a.sum() + b.sum(), kDigitBits) - middle_a.sum(), kDigitBits);
    a = a.minus(middle_a, kDigitBits);
    b = b.minus(middle_b, kDigitBits);
    signs |= headroom(middle_a, {}, kUnit - 1) | headroom(middle_b, {}, kUnit - 1);
    signs |= headroom(a, b, kUnit);

    digits[i] = high_a.bytes();
    digits[count + i] = middle_a.bytes();
    digits[2 * count + i] = a.bytes();
    digits[3 * count + i] = high_b.bytes();
    digits[4 * count + i] = middle_b.bytes();
    digits[5 * count + i] = b.bytes();
  }
  return signs >= 0;
}

std::optional<TapDigits> digits_of(const Taps& taps, Scratch& scratch) {
  if (taps.width > kMostTaps) return std::nullopt;
  const ptrdiff_t count = taps.count;
  int32_t* weights = scratch.take<int32_t>(kMostTaps * count);
  std::fill(std::copy_n(taps.weights, taps.width * count, weights), weights + kMostTaps * count, 0);
  uint16_t* digits = scratch.take<uint16_t>(6 * count);
  if (!cut_weights(weights, count, digits)) return std::nullopt;
  return TapDigits{{{digits, digits + count, digits + 2 * count},
                    {digits + 3 * count, digits + 4 * count, digits + 5 * count}}};
}

// A vector for each digit: of weights, or of sums.
struct PerDigit {
  __m256i high, middle, low;
};

// One factor must be signed, so the high digits meet pixels less 128.
AVX2 inline PerDigit weigh(__m256i pixel_pairs, const PerDigit& weights) {
  return {_mm256_maddubs_epi16(weights.high, flip_signs(pixel_pairs)),
          _mm256_maddubs_epi16(pixel_pairs, weights.middle),
          _mm256_maddubs_epi16(pixel_pairs, weights.low)};
}

AVX2 inline PerDigit add(const PerDigit& a, const PerDigit& b) {
  return {_mm256_add_epi16(a.high, b.high), _mm256_add_epi16(a.middle, b.middle),
          _mm256_add_epi16(a.low, b.low)};
}

// Sixteen levels, less 128.
AVX2 inline __m256i carry(const PerDigit& sums) {
  const __m256i middle = _mm256_add_epi16(sums.middle, _mm256_srai_epi16(sums.low, kDigitBits));
  const __m256i high = _mm256_add_epi16(sums.high, _mm256_srai_epi16(middle, kDigitBits));
  return _mm256_mulhrs_epi16(high, _mm256_set1_epi16((1 << 15) / kLevels));
}

AVX2 inline __m256i to_levels(const PerDigit& a, const PerDigit& b) {
  return flip_signs(_mm256_packs_epi16(carry(a), carry(b)));
}

// Where the pixels for a run of outputs are.
struct Run {
  // For each lane's worth of outputs, its first pixel.
  int starts[kRun / kLane];
  // For each output, its first two pixels, counted from there.
  uint16_t shuffle[kRun];
};

struct Runs {
  std::span<const Run> all;
  // The furthest that an output's first pixel is from its lane's.
  int reach;
};

Runs runs_of(const Taps& taps, Scratch& scratch) {
  const size_t count = (taps.count + kRun - 1) / kRun;
  int* first = scratch.take<int>(count * kRun);
  std::fill(std::copy_n(taps.first, taps.count, first), first + count * kRun,
            taps.first[taps.count - 1]);
  const std::span runs(scratch.take<Run>(count), count);
  int reach = 0;
  for (Run& run : runs) {
    for (int x = 0; x < kRun; x += kLane, first += kLane) {
      const int start = run.starts[x / kLane] = first[0];
      for (int i = 0; i < kLane; ++i) run.shuffle[x + i] = (first[i] - start) * 0x0101 + 0x0100;
      reach = std::max(reach, first[kLane - 1] - start);
    }
  }
  return {runs, reach};
}

// Half of a run: its first and third lanes' worth of outputs, or its second and fourth. Packing
// the two halves puts the outputs in order.
template <int kPairs, bool kOneLoad>
class HalfRun {
 public:
  AVX2 HalfRun(const Run& run, int half, const TapDigits& digits, ptrdiff_t x)
      : low_lane_(run.starts[half]), high_lane_(run.starts[half + 2]) {
    x += half * kLane;
    shuffles_[0] = load_half(run.shuffle + half * kLane);
    shuffles_[1] = _mm256_add_epi8(shuffles_[0], _mm256_set1_epi8(kOneLoad ? 2 : 0));
    for (int p = 0; p < kPairs; ++p) {
      weights_[p] = {load_half(digits[p].high + x), load_half(digits[p].middle + x),
                     load_half(digits[p].low + x)};
    }
  }

  AVX2 PerDigit sums(const uint8_t* row) const {
    __m256i pixels = load_lanes(row + low_lane_, row + high_lane_);
    const PerDigit first = weigh(_mm256_shuffle_epi8(pixels, shuffles_[0]), weights_[0]);
    if (kPairs == 1) return first;
    if (!kOneLoad) pixels = load_lanes(row + low_lane_ + 2, row + high_lane_ + 2);
    return add(first, weigh(_mm256_shuffle_epi8(pixels, shuffles_[1]), weights_[1]));
  }

 private:
  AVX2 static __m256i load_half(const uint16_t* from) {
    return load_lanes(reinterpret_cast<const uint8_t*>(from),
                      reinterpret_cast<const uint8_t*>(from + 2 * kLane));
  }

  ptrdiff_t low_lane_, high_lane_;
  __m256i shuffles_[2];
  PerDigit weights_[2];
};

// Goes down a band of rows for one run after another, so that a run's weights stay in registers.
template <int kPairs, bool kOneLoad>
AVX2 void across_bands(const Image& from, std::span<const Run> runs, const TapDigits& digits,
                       const Image& to) {
  // Few enough rows for their lines to stay in the nearest cache until the next run.
  constexpr int kBand = 32;
  const ptrdiff_t in_stride = from.row_stride, out_stride = to.row_stride;
  for (int c = 0; c < to.channels; ++c) {
    for (int top = 0; top < to.height(); top += kBand) {
      const int rows = std::min(kBand, to.height() - top);
      ptrdiff_t x = 0;
      for (const Run& run : runs) {
        const HalfRun<kPairs, kOneLoad> even(run, 0, digits, x), odd(run, 1, digits, x);
        const uint8_t* in = from.row(c, top);
        uint8_t* out = to.row(c, top) + x;
        for (int y = 0; y < rows; ++y, in += in_stride, out += out_stride) {
          store(out, to_levels(even.sums(in), odd.sums(in)));
        }
        x += kRun;
      }
    }
  }
}

template <int kPairs, typename Sink>
AVX2 inline void down_row(const Image& from, const Taps& taps, const TapDigits& digits, int y,
                          const Image& to, const Sink& sink) {
  PerDigit weights[kPairs];
  for (int p = 0; p < kPairs; ++p) {
    weights[p] = {_mm256_set1_epi16(digits[p].high[y]), _mm256_set1_epi16(digits[p].middle[y]),
                  _mm256_set1_epi16(digits[p].low[y])};
  }
  const ptrdiff_t width = from.width(), stride = from.row_stride;
  // A row that only fills up a pair has no weight, and may not exist.
  const ptrdiff_t last = (std::min(2 * kPairs, taps.width) - 1) * stride;
  for (int c = 0; c < from.channels; ++c) {
    const uint8_t* in = from.row(c, taps.first[y]);
    uint8_t* out = to.row(c, y);
    for (ptrdiff_t x = 0; x < width; x += kRun) {
      PerDigit left{}, right{};
      for (int p = 0; p < kPairs; ++p) {
        const __m256i upper = load(in + x + 2 * p * stride);
        const __m256i lower = load(in + x + (p + 1 < kPairs ? stride : last));
        left = add(left, weigh(_mm256_unpacklo_epi8(upper, lower), weights[p]));
        right = add(right, weigh(_mm256_unpackhi_epi8(upper, lower), weights[p]));
      }
      store(out + x, to_levels(left, right));
    }
    sink.take(c, y, out);
  }
}

// Hands each channel's row to the sink as soon as it is in `to`.
template <typename Sink>
AVX2 void down_rows(const Image& from, const Taps& taps, const TapDigits& digits, const Image& to,
                    const Sink sink) {
  const PairDigits& later = digits[1];
  for (int y = 0; y < taps.count; ++y) {
    if (later.high[y] | later.middle[y] | later.low[y]) {
      down_row<2>(from, taps, digits, y, to, sink);
    } else {
      down_row<1>(from, taps, digits, y, to, sink);
    }
  }
}

struct NoSink {
  void take(int, int, const uint8_t*) const {}
};

struct FloatPlanes {
  float* data;
  ptrdiff_t height, width;
  const FloatLevels* channels;
};

template <bool kMirrored, bool kStream>
struct FloatSink : FloatPlanes {
  AVX2 void take(int channel, int y, const uint8_t* row) const {
    const FloatFormula formula(channels[channel]);
    formula.convert<kMirrored, kStream>(kMirrored ? row + width - 1 : row, width,
                                        data + (channel * height + y) * width);
  }
};

template <bool kMirrored, bool kStream>
void down_to_floats(const Image& from, const Taps& taps, const TapDigits& digits, const Image& row,
                    const FloatPlanes& to) {
  down_rows(from, taps, digits, row, FloatSink<kMirrored, kStream>{to});
  if (kStream) _mm_sfence();
}

}  // namespace

bool bilinear_across(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  const std::optional<TapDigits> digits = digits_of(taps, scratch);
  if (!digits) return false;
  constexpr int kLoad = sizeof(__m128i);
  const auto [runs, reach] = runs_of(taps, scratch);
  if (reach + 2 > kLoad) return false;
  const auto across = taps.width <= 2               ? across_bands<1, true>
                      : reach + taps.width <= kLoad ? across_bands<2, true>
                                                    : across_bands<2, false>;
  across(from, runs, *digits, to);
  return true;
}

bool bilinear_down(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  const std::optional<TapDigits> digits = digits_of(taps, scratch);
  if (digits) down_rows(from, taps, *digits, to, NoSink{});
  return digits.has_value();
}

bool bilinear_down_to_float(const Image& from, const Taps& taps, bool mirrored,
                            const FloatLevels* channels, float* to, bool bypass_cache,
                            Scratch& scratch) {
  const bool has_formulas =
      std::ranges::all_of(channels, channels + from.channels, &FloatLevels::has_formula);
  if (!has_formulas || from.width() < FloatFormula::kShortest) return false;
  const std::optional<TapDigits> digits = digits_of(taps, scratch);
  if (!digits) return false;
  // Every row of levels goes to the same place, so that it stays in the nearest cache.
  Image row = scratch.image(1, {{0, 1}, from.area.columns});
  row.row_stride = row.plane_stride = 0;
  const bool stream = bypass_cache && FloatFormula::can_stream(to, from.width());
  constexpr std::array variants{down_to_floats<false, false>, down_to_floats<false, true>,
                                down_to_floats<true, false>, down_to_floats<true, true>};
  variants[2 * mirrored + stream](from, taps, *digits, row,
                                  {to, taps.count, from.width(), channels});
  return true;
}

}  // namespace stoker::avx2

#endif
