// The reference: plain loops that say what every other instruction set must compute.
#include <algorithm>
#include <cstring>

#include "colour_loops.h"
#include "kernels.h"
#include "loops.h"
#include "twister_loops.h"
#include "warp_loops.h"

namespace stoker {
namespace {

constexpr int32_t kHalf = 1 << (kWeightBits - 1);

uint8_t to_level(int32_t sum) { return std::clamp(sum >> kWeightBits, 0, kLevels - 1); }

void resample_across(const Image& from, const Taps& taps, const Image& to, Scratch&) {
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height(); ++y) {
      const uint8_t* in = from.row(c, y);
      uint8_t* out = to.row(c, y);
      for (int x = 0; x < taps.count; ++x) {
        int32_t sum = kHalf;
        for (int t = 0; t < taps.width; ++t) sum += taps.weight(x, t) * in[taps.first[x] + t];
        out[x] = to_level(sum);
      }
    }
  }
}

void resample_down(const Image& from, const Taps& taps, const Image& to, Scratch& scratch) {
  const int width = to.width();
  int32_t* sums = scratch.take<int32_t>(width);
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < taps.count; ++y) {
      std::fill_n(sums, width, kHalf);
      for (int t = 0; t < taps.width; ++t) {
        const uint8_t* in = from.row(c, taps.first[y] + t);
        const int32_t weight = taps.weight(y, t);
        for (int x = 0; x < width; ++x) sums[x] += weight * in[x];
      }
      std::transform(sums, sums + width, to.row(c, y), to_level);
    }
  }
}

void split_rgb(const uint8_t* rgb, int count, uint8_t* red, ptrdiff_t plane_stride) {
  loops::split_rgb(rgb, count, red, red + plane_stride, red + 2 * plane_stride);
}

size_t copy_until(const uint8_t* from, size_t count, uint8_t stop, uint8_t* to) {
  if (const void* found = std::memchr(from, stop, count))
    count = static_cast<const uint8_t*>(found) - from;
  std::memcpy(to, from, count);
  return count;
}

// Row after row.
using Block = std::array<int16_t, jpeg::kBlockSize>;

// Zero from -kBound up to kBound, which must be a power of two.
template <int kBound>
int32_t excess(int32_t value) {
  return (value + kBound) & -2 * kBound;
}

// The inverse DCT of each column.
template <int kShift, int kBound>
Block transform_columns(const Block& block, int32_t& faults) {
  constexpr int kSide = jpeg::kBlockSide;
  Block samples;
#pragma GCC unroll 1
  for (int x = 0; x < kSide; ++x) {
#pragma GCC unroll 4
    for (int i = 0; i < kSide / 2; ++i) {
      int32_t even = 1 << (kShift - 1), odd = 0;
#pragma GCC unroll 4
      for (int k = 0; k < kSide; k += 2) {
        even += jpeg::kBasis[i][k] * block[k * kSide + x];
        odd += jpeg::kBasis[i][k + 1] * block[(k + 1) * kSide + x];
      }
      const int32_t upper = (even + odd) >> kShift, lower = (even - odd) >> kShift;
      faults |= excess<kBound>(upper) | excess<kBound>(lower);
      samples[i * kSide + x] = upper;
      samples[(kSide - 1 - i) * kSide + x] = lower;
    }
  }
  return samples;
}

// Interleaves the two halves three times over, which compilers do with vectors.
Block transposed(Block block) {
  constexpr int kHalfBlock = jpeg::kBlockSize / 2;
  for (int round = 0; round < 3; ++round) {
    const Block before = block;
#pragma GCC unroll 1
    for (int i = 0; i < kHalfBlock; ++i) {
      block[2 * i] = before[i];
      block[2 * i + 1] = before[kHalfBlock + i];
    }
  }
  return block;
}

bool inverse_dct(jpeg::BlockPair* pairs, int count, const jpeg::BlockPair& steps, uint8_t* to,
                 ptrdiff_t row_stride) {
  using namespace jpeg;
  int32_t faults = 0;
  for (BlockPair& pair : std::span(pairs, count)) {
    BlockPair scaled;
    for (size_t i = 0; i < pair.values.size(); ++i) {
      const int32_t value = pair.values[i] * steps.values[i];
      faults |= excess<kCoefficientBound>(value);
      scaled.values[i] = value;
    }
    pair = {};
    for (const int first : {0, BlockPair::kSecond}) {
      Block block;
#pragma GCC unroll 64
      for (int i = 0; i < kBlockSize; ++i) {
        block[i] = scaled.values[first + BlockPair::place(i / kBlockSide, i % kBlockSide)];
      }
      // A column's result that does not fit 16 bits would lead to a sample out of bounds anyway.
      block = transposed(transform_columns<kColumnShift, 1 << 15>(block, faults));
      block = transposed(transform_columns<kRowShift, kSampleBound>(block, faults));
      std::array<uint8_t, kBlockSize> levels;
      std::ranges::transform(block, levels.begin(), [](int16_t sample) {
        return std::min<int16_t>(std::max<int16_t>(sample + kLevels / 2, 0), kLevels - 1);
      });
      for (int y = 0; y < kBlockSide; ++y) {
        std::memcpy(to + y * row_stride, &levels[y * kBlockSide], kBlockSide);
      }
      to += kBlockSide;
    }
  }
  return !faults;
}

void double_width(const uint8_t* near, const uint8_t* far, int count, int left_bias, int right_bias,
                  uint8_t* __restrict to) {
  const auto blended = [&](ptrdiff_t x) { return 3 * near[x] + far[x]; };
  for (ptrdiff_t x = 0; x < count; ++x) {
    to[2 * x] = static_cast<uint16_t>(3 * blended(x) + blended(x - 1) + left_bias) >> 4;
    to[2 * x + 1] = static_cast<uint16_t>(3 * blended(x) + blended(x + 1) + right_bias) >> 4;
  }
}

// Whole multiples are taken out of the factors, so that vectors of 16-bit numbers can do the work.
void ycc_to_rgb(const uint8_t* luma, const uint8_t* cb, const uint8_t* cr, int count,
                uint8_t* __restrict red, uint8_t* __restrict green, uint8_t* __restrict blue) {
  constexpr int kOne = 1 << 16;
  const auto rounded = [](int product) -> int16_t { return (product + kOne / 2) >> 16; };
  const auto clipped = [](int16_t level) {
    return std::min<int16_t>(std::max<int16_t>(level, 0), kLevels - 1);
  };
  for (int x = 0; x < count; ++x) {
    const int16_t b = cb[x] - kLevels / 2, r = cr[x] - kLevels / 2;
    red[x] = clipped(luma[x] + r + rounded((kRedByCr - kOne) * r));
    green[x] = clipped(luma[x] - r + rounded(kGreenByCb * b + (kGreenByCr + kOne) * r));
    blue[x] = clipped(luma[x] + 2 * b + rounded((kBlueByCb - 2 * kOne) * b));
  }
}

// Of the three, the nearest to left + above - corner. This form of it needs no branches.
int paeth(int left, int above, int corner) {
  const int low = std::min(left, above), high = std::max(left, above);
  const int pivot = 3 * corner - left - above, unless_high = high <= pivot ? low : corner;
  return pivot <= low ? high : unless_high;
}

// The neighbours stay in registers, because each pixel waits for the one before it.
template <int kPixel, typename Predict>
void add_predictions(const uint8_t* from, const uint8_t* above, int count, uint8_t* __restrict to,
                     Predict predict) {
  uint8_t left[kPixel] = {}, corner[kPixel] = {};
  for (ptrdiff_t x = 0; x < count; x += kPixel) {
    for (int c = 0; c < kPixel; ++c) {
      to[x + c] = left[c] = from[x + c] + predict(left[c], above[x + c], corner[c]);
      corner[c] = above[x + c];
    }
  }
}

template <int kPixel>
void unfilter_rows(const Band& band) {
  for (int r = 0; r < band.rows; ++r) {
    const uint8_t* from = band.from + r * band.from_stride;
    uint8_t* to = band.to + r * band.to_stride;
    const auto add = [&](auto predict) {
      add_predictions<kPixel>(from + 1, to - band.to_stride, band.count, to, predict);
    };
    if (*from == kUnfiltered) std::memcpy(to, from + 1, band.count);
    if (*from == kSub) add([](int left, int, int) { return left; });
    if (*from == kUp) add([](int, int above, int) { return above; });
    if (*from == kAverage) add([](int left, int above, int) { return (left + above) / 2; });
    if (*from == kPaeth) add([](auto... neighbours) { return paeth(neighbours...); });
  }
}

void unfilter(const Band& band) {
  constexpr std::array by_pixel{unfilter_rows<1>, unfilter_rows<2>, unfilter_rows<3>,
                                unfilter_rows<4>};
  by_pixel[band.pixel - 1](band);
}

void look_up(const uint8_t* from, int count, const uint8_t* table, uint8_t* to) {
  for (int x = 0; x < count; ++x) to[x] = table[from[x]];
}

void to_float(const Image& from, int channel, const FloatLevels& levels, float* to, bool) {
  for (int y = 0; y < from.height(); ++y) {
    const uint8_t* in = from.row(channel, y);
    for (int x = 0; x < from.width(); ++x) *to++ = levels.table[in[x * from.column_stride]];
  }
}

}  // namespace

const Kernels& portable_kernels() {
  static constexpr Kernels table{
      .name = "portable",
      .resample_across = resample_across,
      .resample_down = resample_down,
      .split_rgb = split_rgb,
      .split_rgbx = loops::split_rgbx,
      .join_rgb = loops::join_rgb,
      .copy_until = copy_until,
      .inverse_dct = inverse_dct,
      .double_width = double_width,
      .ycc_to_rgb = ycc_to_rgb,
      .unfilter = unfilter,
      .mirror = loops::mirror,
      .look_up = look_up,
      .luma = loops::luma,
      .blend = loops::blend,
      .smooth = loops::smooth,
      .box_mean = loops::box_mean,
      .shift_hue = loops::shift_hue,
      .summarise = loops::summarise,
      .find_places = loops::find_places,
      .interpolate = loops::interpolate,
      .to_float = to_float,
      .normalize = loops::normalize,
      .twister = loops::twister,
      .seed_twisters = loops::seed_twisters,
  };
  return table;
}

}  // namespace stoker
