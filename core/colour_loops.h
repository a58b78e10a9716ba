// Colour arithmetic on one row, written without branches so that it vectorises. Each loop has two
// forms: Pillow's, and torchvision v2's for uint8 tensors. Types and order decide the last bit.
#pragma once

#include <cmath>

#include "loops.h"

namespace stoker::loops {

STOKER_LOOP uint8_t to_level(float value) {
  return std::min(std::max(static_cast<int>(value), 0), 255);
}

STOKER_LOOP int pillow_luma(int red, int green, int blue) {
  return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16;
}

STOKER_LOOP int tensor_luma(float red, float green, float blue) {
  return std::fma(blue, 0.114f, std::fma(green, 0.587f, red * 0.2989f));
}

STOKER_LOOP void luma(const uint8_t* __restrict red, ptrdiff_t plane_stride, int count,
                      bool on_tensor, uint8_t* __restrict to) {
  const uint8_t* green = red + plane_stride;
  const uint8_t* blue = green + plane_stride;
  if (on_tensor) {
    for (int x = 0; x < count; ++x) to[x] = tensor_luma(red[x], green[x], blue[x]);
  } else {
    for (int x = 0; x < count; ++x) to[x] = pillow_luma(red[x], green[x], blue[x]);
  }
}

// Factor 0 gives `base`, and factor 1 gives `pixels`.
STOKER_LOOP void blend(const uint8_t* __restrict pixels, const uint8_t* __restrict base, int count,
                       double factor, Blend form, uint8_t* __restrict to) {
  const float own = factor, other = 1 - factor;
  if (form == Blend::kPillow) {
    for (int x = 0; x < count; ++x) to[x] = to_level(base[x] + own * (pixels[x] - base[x]));
  } else if (form == Blend::kPillowFused) {
    for (int x = 0; x < count; ++x) {
      to[x] = to_level(std::fma(own, 1.f * (pixels[x] - base[x]), 1.f * base[x]));
    }
  } else if (form == Blend::kWeighted) {
    for (int x = 0; x < count; ++x)
      to[x] = to_level(std::fma(1.f * base[x], other, pixels[x] * own));
  } else {
    for (int x = 0; x < count; ++x) {
      to[x] = to_level(std::fma(1.f * (base[x] - pixels[x]), other, 1.f * pixels[x]));
    }
  }
}

// The 3x3 mean with five times the weight in the middle. Thirteenths never come near a tie, so
// integers round as both libraries' floats do.
STOKER_LOOP void smooth(const uint8_t* __restrict row, ptrdiff_t row_stride, int count,
                        uint8_t* __restrict to) {
  const uint8_t *above = row - row_stride, *below = row + row_stride;
  for (int x = 0; x < count; ++x) {
    const uint16_t sum = above[x - 1] + above[x] + above[x + 1] + row[x - 1] + 5 * row[x] +
                         row[x + 1] + below[x - 1] + below[x] + below[x + 1] + 6;
    to[x] = sum / 13;
  }
}

STOKER_LOOP void box_mean(const uint8_t* const* taps, Box box, int count, uint8_t* __restrict to) {
  constexpr int kRun = 512;
  const int last = 2 * box.radius + 2;
  const auto weigh = [box](uint16_t inner, uint16_t outer) -> uint8_t {
    return (inner * box.inner_weight + outer * box.outer_weight + (1u << (kBoxBits - 1))) >>
           kBoxBits;
  };
  for (int begin = 0; begin < count; begin += kRun, to += kRun) {
    const int length = std::min(kRun, count - begin);
    const uint8_t *before = taps[0] + begin, *first = taps[1] + begin, *after = taps[last] + begin;
    uint16_t sums[kRun];
    for (int x = 0; x < length; ++x) sums[x] = first[x];
    for (int t = 2; t < last; t += 2) {
      const uint8_t *one = taps[t] + begin, *other = taps[t + 1] + begin;
      for (int x = 0; x < length; ++x) sums[x] += one[x] + other[x];
    }
    for (int x = 0; x < length; ++x) to[x] = weigh(sums[x], before[x] + after[x]);
  }
}

// Unlike `?:`, this cannot be turned back into a branch.
STOKER_LOOP int pick(bool condition, int yes, int no) { return no ^ ((yes ^ no) & -condition); }

// One channel's value in a sixth of the hue circle, counted from where that channel peaks.
STOKER_LOOP int by_sector(int sector, int top, int bottom, int falling, int rising) {
  sector -= pick(sector >= 6, 6, 0);
  const int plateau = pick((sector == 0) | (sector == 5), top, bottom);
  return pick(sector == 1, falling, pick(sector == 4, rising, plateau));
}

// A colour's place on the hue circle: at the peak of its largest channel, between the other two.
struct Peak {
  STOKER_LOOP Peak(int r, int g, int b)
      : high(std::max(r, std::max(g, b))),
        low(std::min(r, std::min(g, b))),
        sector(pick(r == high, 0, pick(g == high, 2, 4))),
        ahead(pick(r == high, b, pick(g == high, r, g))),
        behind(pick(r == high, g, pick(g == high, b, r))) {}
  int high, low, sector, ahead, behind;
};

// Three loops, because one that mixes bytes, floats and doubles is not vectorised.
constexpr int kHueRun = 256;

STOKER_LOOP void pillow_hue(const uint8_t* __restrict rgb, ptrdiff_t stride, int count, int shift,
                            uint8_t* __restrict red, uint8_t* __restrict green,
                            uint8_t* __restrict blue) {
  int tops[kHueRun], ranges[kHueRun], starts[kHueRun], aheads[kHueRun], behinds[kHueRun];
  int hues[kHueRun], saturations[kHueRun];
  for (int x = 0; x < count; ++x) {
    const Peak peak(rgb[x], rgb[x + stride], rgb[x + 2 * stride]);
    tops[x] = peak.high;
    ranges[x] = peak.high - peak.low;
    starts[x] = peak.sector;
    aheads[x] = peak.high - peak.ahead;
    behinds[x] = peak.high - peak.behind;
  }
  for (int x = 0; x < count; ++x) {
    const float divisor = std::max(ranges[x], 1), top = std::max(tops[x], 1);
    const float sixths =
        static_cast<double>(starts[x]) + aheads[x] / divisor - behinds[x] / divisor;
    const double turns = sixths / 6.0 + 1;
    const float hue = turns - std::floor(turns);
    hues[x] = hue * 255.0;
    saturations[x] = ranges[x] / top * 255.0;
  }
  for (int x = 0; x < count; ++x) {
    const int position = 6 * ((hues[x] + shift) & 255), top = tops[x], saturation = saturations[x];
    const int sector = position / 255.f, part = position - 255 * sector;
    // The exact products are multiples of 1 / 255^2, which is far coarser than Pillow's errors.
    const auto faded = [top](int loss) -> int { return (top * (65025 - loss) + 32512) / 65025.f; };
    const int bottom = faded(255 * saturation), falling = faded(saturation * part);
    const int rising = faded(saturation * (255 - part)), wrapped = pick(sector == 6, 0, sector);
    red[x] = by_sector(wrapped, top, bottom, falling, rising);
    green[x] = by_sector(wrapped + 4, top, bottom, falling, rising);
    blue[x] = by_sector(wrapped + 2, top, bottom, falling, rising);
  }
}

STOKER_LOOP void tensor_hue(const uint8_t* __restrict rgb, ptrdiff_t stride, int count, float shift,
                            uint8_t* __restrict red, uint8_t* __restrict green,
                            uint8_t* __restrict blue) {
  constexpr float kUnit = 1.0 / 255, kSixth = 1.0 / 6, kWhite = 255.999;
  for (int x = 0; x < count; ++x) {
    const auto [high, low, start, ahead, behind] =
        Peak(rgb[x], rgb[x + stride], rgb[x + 2 * stride]);
    const float top = high * kUnit, range = top - low * kUnit, is_grey = high == low;
    const float saturation = range / (top + is_grey), divisor = range + is_grey;
    const float sixths =
        ((top - ahead * kUnit) / divisor + start) - (top - behind * kUnit) / divisor;
    float hue = sixths * kSixth + 1;
    hue = hue - static_cast<int>(hue) + shift;
    hue = 6 * (hue - std::floor(hue));

    const int sector = hue;
    const float loss = saturation * (hue - sector), kept = 1 - saturation;
    const auto level = [top](float share) -> int { return to_level(share * top * kWhite); };
    const int peak = level(1), bottom = level(kept), falling = level(1 - loss);
    const int rising = level(loss + kept), wrapped = pick(sector == 6, 0, sector);
    red[x] = by_sector(wrapped, peak, bottom, falling, rising);
    green[x] = by_sector(wrapped + 4, peak, bottom, falling, rising);
    blue[x] = by_sector(wrapped + 2, peak, bottom, falling, rising);
  }
}

STOKER_LOOP void shift_hue(const uint8_t* rgb, ptrdiff_t stride, int count, double turn,
                           bool on_tensor, uint8_t* to, ptrdiff_t to_stride) {
  if (on_tensor) {
    tensor_hue(rgb, stride, count, turn, to, to + to_stride, to + 2 * to_stride);
    return;
  }
  for (int x = 0; x < count; x += kHueRun, rgb += kHueRun, to += kHueRun) {
    pillow_hue(rgb, stride, std::min(kHueRun, count - x), turn * 255, to, to + to_stride,
               to + 2 * to_stride);
  }
}

STOKER_LOOP void summarise(const uint8_t* row, int count, Summary& summary) {
  // Short enough that 32 bits hold the squares.
  constexpr int kRun = 1 << 15;
  for (int begin = 0; begin < count; begin += kRun) {
    uint32_t sum = 0, squares = 0;
    uint8_t lowest = summary.lowest, highest = summary.highest;
    for (int x = begin; x < std::min(begin + kRun, count); ++x) {
      sum += row[x];
      squares += row[x] * row[x];
      lowest = std::min(lowest, row[x]);
      highest = std::max(highest, row[x]);
    }
    summary = {summary.sum + sum, summary.squares + squares, lowest, highest};
  }
}

}  // namespace stoker::loops
