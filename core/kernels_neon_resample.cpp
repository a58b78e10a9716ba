// Pillow's two resampling passes with NEON.
#ifdef __aarch64__

#include <utility>

#include "neon.h"
#include "simd.h"

namespace stoker::neon {
namespace {

// A weight is high * 2^16 + low. A level needs only the upper half of the 32-bit sum, and the high
// parts change no other, so they are summed in 16 bits, eight at a time.
constexpr int kLowBits = 16;

int16_t low_part(int32_t weight) { return static_cast<int16_t>(weight); }
int16_t high_part(int32_t weight) { return (weight - low_part(weight)) >> kLowBits; }

// One tap's weights for eight outputs.
struct Weights {
  int16x8_t low, high;
};

// Eight weighted sums in the making.
class Sums {
 public:
  NEON_INLINE Sums(int16x8_t pixels, const Weights& weights)
      : first_(vmull_s16(vget_low_s16(pixels), vget_low_s16(weights.low))),
        second_(vmull_high_s16(pixels, weights.low)),
        high_(vmulq_s16(pixels, weights.high)) {}

  NEON_INLINE void add(int16x8_t pixels, const Weights& weights) {
    first_ = vmlal_s16(first_, vget_low_s16(pixels), vget_low_s16(weights.low));
    second_ = vmlal_high_s16(second_, pixels, weights.low);
    high_ = vmlaq_s16(high_, pixels, weights.high);
  }

  NEON_INLINE uint8x8_t levels() const {
    return vqrshrun_n_s16(vaddq_s16(high_, upper_halves(first_, second_)), kWeightBits - kLowBits);
  }

 private:
  int32x4_t first_, second_;
  int16x8_t high_;
};

// Up to this many taps, a loop is unrolled and keeps its weights in registers.
constexpr int kMostUnrolled = 12;

// The taps of one output row, without those at either end whose weight is zero.
struct RowTaps {
  int first, count;
  const Weights* weights;
};

RowTaps taps_of_row(const Taps& taps, int output, Weights* room) {
  int begin = 0, end = taps.width;
  while (end > 1 && taps.weight(output, end - 1) == 0) --end;
  while (begin < end - 1 && taps.weight(output, begin) == 0) ++begin;
  for (int t = begin; t < end; ++t) {
    const int32_t weight = taps.weight(output, t);
    room[t - begin] = {vdupq_n_s16(low_part(weight)), vdupq_n_s16(high_part(weight))};
  }
  return {taps.first[output] + begin, end - begin, room};
}

NEON_INLINE int16x8_t widen_low(uint8x16_t bytes) {
  return vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(bytes)));
}

NEON_INLINE int16x8_t widen_high(uint8x16_t bytes) {
  return vreinterpretq_s16_u16(vmovl_high_u8(bytes));
}

// kTaps 0 means any number.
template <int kTaps>
void down_row(const uint8_t* __restrict in, ptrdiff_t row_stride, const Weights* __restrict weights,
              int count, uint8_t* __restrict out, int width) {
  if (kTaps) count = kTaps;
  for (ptrdiff_t x = 0; x < width; x += kVectorBytes) {
    uint8x16_t pixels = vld1q_u8(in + x);
    Sums left(widen_low(pixels), weights[0]), right(widen_high(pixels), weights[0]);
#pragma GCC unroll 8
    for (int t = 1; t < count; ++t) {
      pixels = vld1q_u8(in + t * row_stride + x);
      left.add(widen_low(pixels), weights[t]);
      right.add(widen_high(pixels), weights[t]);
    }
    vst1q_u8(out + x, vcombine_u8(left.levels(), right.levels()));
  }
}

void down_row(const uint8_t* top, ptrdiff_t row_stride, const RowTaps& taps, uint8_t* out,
              int width) {
  static constexpr std::array kUnrolled{down_row<0>, down_row<1>, down_row<2>,
                                        down_row<3>, down_row<4>, down_row<5>,
                                        down_row<6>, down_row<7>, down_row<8>};
  kUnrolled[taps.count < std::ssize(kUnrolled) ? taps.count : 0](
      top + taps.first * row_stride, row_stride, taps.weights, taps.count, out, width);
}

// This many neighbouring outputs are made at once, if their inputs lie within a window.
constexpr int kGroup = 8, kWindow = 2 * kVectorBytes;

bool fits_windows(const Taps& taps) {
  for (int x = 0; x < taps.count; x += kGroup) {
    const int last = std::min(x + kGroup, taps.count) - 1;
    if (taps.first[last] + taps.width - taps.first[x] > kWindow) return false;
  }
  return taps.width <= kMostUnrolled;
}

// One tap of a group. Its places in the window are 16 bits wide: the upper byte is out of range,
// so looking them up also widens the pixels.
struct GroupTap {
  std::array<uint16_t, kGroup> places;
  std::array<int16_t, kGroup> low, high;
};

void prepare_group(const Taps& taps, int x, GroupTap* __restrict group) {
  const auto prepare = [&](auto output_at) {
    for (int t = 0; t < taps.width; ++t) {
      for (int i = 0; i < kGroup; ++i) {
        group[t].places[i] = 0xff00 | (taps.first[output_at(i)] - taps.first[x] + t);
        group[t].low[i] = low_part(taps.weight(output_at(i), t));
        group[t].high[i] = high_part(taps.weight(output_at(i), t));
      }
    }
  };
  // Only the first form is vectorised.
  if (x + kGroup <= taps.count) return prepare([=](int i) { return x + i; });
  prepare([&](int i) { return std::min(x + i, taps.count - 1); });
}

// Goes down the rows, so that a group's taps are loaded once.
template <int kTaps>
void across_group(const uint8_t* in, ptrdiff_t in_stride, const GroupTap* group, uint8_t* out,
                  ptrdiff_t out_stride, int rows) {
  uint8x16_t places[kTaps];
  Weights weights[kTaps];
#pragma GCC unroll 12
  for (int t = 0; t < kTaps; ++t) {
    places[t] = vreinterpretq_u8_u16(vld1q_u16(group[t].places.data()));
    weights[t] = {vld1q_s16(group[t].low.data()), vld1q_s16(group[t].high.data())};
  }
#pragma GCC unroll 2
  for (; rows > 0; --rows, in += in_stride, out += out_stride) {
    // Else Clang moves the upper halves into registers of their own, and runs out of those.
#pragma GCC unroll 12
    for (int t = 0; t < kTaps; ++t) asm("" : "+w"(weights[t].low));
    const uint8x16x2_t window = vld1q_u8_x2(in);
    Sums sums(vreinterpretq_s16_u8(vqtbl2q_u8(window, places[0])), weights[0]);
#pragma GCC unroll 12
    for (int t = 1; t < kTaps; ++t) {
      sums.add(vreinterpretq_s16_u8(vqtbl2q_u8(window, places[t])), weights[t]);
    }
    vst1_u8(out, sums.levels());
  }
}

void across_windows(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  // So many rows' lines of input and output stay in the nearest cache from group to group.
  constexpr int kRows = 32;
  static constexpr auto kUnrolled = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{across_group<kLess + 1>...};
  }(std::make_integer_sequence<int, kMostUnrolled>());
  const size_t group_count = (taps.count + kGroup - 1) / kGroup;
  auto* groups = scratch.take<GroupTap>(group_count * taps.width);
  for (size_t g = 0; g < group_count; ++g) prepare_group(taps, g * kGroup, groups + g * taps.width);
  const auto run = kUnrolled[taps.width - 1];
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height(); y += kRows) {
      const uint8_t* in = from.row(c, y);
      uint8_t* out = to.row(c, y);
      const int rows = std::min(kRows, to.height() - y);
      for (size_t g = 0; g < group_count; ++g) {
        run(in + taps.first[g * kGroup], from.row_stride, groups + g * taps.width, out + g * kGroup,
            to.row_stride, rows);
      }
    }
  }
}

using simd::kTile;

// Transposes a square of bytes. Rows that either side lacks are stood in for by its last one.
void transpose(const uint8_t* from, ptrdiff_t from_stride, int from_rows, uint8_t* to,
               ptrdiff_t to_stride, int to_rows) {
  uint8x16_t tile[kTile];
#pragma GCC unroll 16
  for (int r = 0; r < kTile; ++r)
    tile[r] = vld1q_u8(from + std::min(r, from_rows - 1) * from_stride);
  simd::transpose(tile);
#pragma GCC unroll 16
  for (int r = kTile - 1; r >= 0; --r) vst1q_u8(to + std::min(r, to_rows - 1) * to_stride, tile[r]);
}

// For strong shrinking: a strip of rows is transposed, resampled downwards and transposed back.
void across_transposed(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  constexpr ptrdiff_t kStrip = 4 * kTile;
  const int inputs = taps.first[taps.count - 1] + taps.width;
  uint8_t* before = scratch.take<uint8_t>((inputs + kTile) * kStrip);
  uint8_t* after = scratch.take<uint8_t>(kTile * kStrip);
  auto* weights = scratch.take<Weights>(static_cast<size_t>(taps.count) * taps.width);
  auto* columns = scratch.take<RowTaps>(taps.count);
  for (int x = 0; x < taps.count; ++x) {
    columns[x] = taps_of_row(taps, x, weights + static_cast<size_t>(x) * taps.width);
  }
  for (int c = 0; c < to.channels; ++c) {
    for (int top = 0; top < to.height(); top += kStrip) {
      const int rows = std::min<int>(kStrip, to.height() - top);
      for (int y = 0; y < rows; y += kTile) {
        for (int x = 0; x < inputs; x += kTile) {
          transpose(from.row(c, top + y) + x, from.row_stride, rows - y, before + x * kStrip + y,
                    kStrip, kTile);
        }
      }
      for (int x = 0; x < taps.count; x += kTile) {
        const int count = std::min(kTile, taps.count - x);
        for (int i = 0; i < count; ++i)
          down_row(before, kStrip, columns[x + i], after + i * kStrip, rows);
        for (int y = 0; y < rows; y += kTile) {
          transpose(after + y, kStrip, count, to.row(c, top + y) + x, to.row_stride, rows - y);
        }
      }
    }
  }
}

}  // namespace

void resample_across(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  (fits_windows(taps) ? across_windows : across_transposed)(from, taps, to, scratch);
}

void resample_down(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  auto* weights = scratch.take<Weights>(taps.width);
  for (int y = 0; y < taps.count; ++y) {
    const RowTaps row = taps_of_row(taps, y, weights);
    for (int c = 0; c < to.channels; ++c) {
      down_row(from.row(c, 0), from.row_stride, row, to.row(c, y), to.width());
    }
  }
}

bool resample_down_to_float(const Image& from, const Taps& taps, bool mirrored,
                            const FloatLevels* channels, float* to, bool, Scratch& scratch) {
  const ptrdiff_t width = from.width(), plane = width * taps.count;
  const bool has_formulas =
      std::ranges::all_of(channels, channels + from.channels, &FloatLevels::has_formula);
  if (!has_formulas || width < FloatFormula::kShortest) return false;
  auto* weights = scratch.take<Weights>(taps.width);
  // Every row of levels goes to the same place, so that it stays in the nearest cache.
  uint8_t* levels = scratch.take<uint8_t>(width + kVectorBytes);
  const uint8_t* first = mirrored ? levels + width - 1 : levels;
  const FloatFormula formula(mirrored);
  for (int y = 0; y < taps.count; ++y, to += width) {
    const RowTaps row = taps_of_row(taps, y, weights);
    for (int c = 0; c < from.channels; ++c) {
      down_row(from.row(c, 0), from.row_stride, row, levels, width);
      formula.convert(first, width, channels[c], to + c * plane);
    }
  }
  return true;
}

}  // namespace stoker::neon

#endif
