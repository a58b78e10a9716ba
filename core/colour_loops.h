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
template <typename Integer>
STOKER_LOOP Integer pick(bool condition, Integer yes, Integer no) {
  return no ^ ((yes ^ no) & static_cast<Integer>(-condition));
}

// A hue is shifted in several loops over a run of pixels, so that each works on the narrowest
// numbers that it can, and so on the most at once.
constexpr int kHueRun = 256;
using HueRun = std::array<uint8_t, kHueRun>;

// Colours' places on the hue circle, whose sixths are called sectors. Each lies around the peak of
// its largest channel, between those of the channels ahead of it and behind it.
struct Peaks {
  STOKER_LOOP Peaks(const uint8_t* rgb, ptrdiff_t stride, int count) {
    for (int x = 0; x < count; ++x) {
      const uint8_t r = rgb[x], g = rgb[x + stride], b = rgb[x + 2 * stride];
      const uint8_t most = std::max(r, std::max(g, b));
      high[x] = most;
      sector[x] = pick<uint8_t>(r == most, 0, pick<uint8_t>(g == most, 2, 4));
      ahead[x] = pick(r == most, b, pick(g == most, r, g));
      behind[x] = pick(r == most, g, pick(g == most, b, r));
    }
  }
  HueRun high, sector, ahead, behind;
};

// Within a sector, one channel is at the top, one is at the bottom, and one moves between them: up
// in the even sectors and down in the odd ones. Sector 6 is sector 0.
struct Sectors {
  STOKER_LOOP void to_rgb(const HueRun& top, int count, uint8_t* __restrict red,
                          uint8_t* __restrict green, uint8_t* __restrict blue) const {
    for (int x = 0; x < count; ++x) {
      const uint8_t n = pick<uint8_t>(number[x] == 6, 0, number[x]);
      const uint8_t high = top[x], middle = moving[x], low = bottom[x];
      red[x] = pick((n == 0) | (n == 5), high, pick((n == 1) | (n == 4), middle, low));
      green[x] = pick((n == 1) | (n == 2), high, pick((n == 0) | (n == 3), middle, low));
      blue[x] = pick((n == 3) | (n == 4), high, pick((n == 2) | (n == 5), middle, low));
    }
  }
  HueRun number, bottom, moving;
};

// Pillow works partly in doubles. These floats give the same levels for every colour.
STOKER_LOOP void pillow_hue(const Peaks& peaks, int count, uint8_t shift, Sectors& sectors) {
  HueRun ranges, hues, saturations;
  std::array<int16_t, kHueRun> wholes, parts;
  for (int x = 0; x < count; ++x) {
    const uint8_t high = peaks.high[x], ahead = peaks.ahead[x], behind = peaks.behind[x];
    ranges[x] = high - std::min(ahead, behind);
    wholes[x] = peaks.sector[x] + pick<int16_t>(ahead <= behind, 1, -1);
    parts[x] = pick<int16_t>(ahead <= behind, behind - high, high - ahead);
  }
  for (int x = 0; x < count; ++x) {
    const float range = std::max<uint8_t>(ranges[x], 1), top = std::max<uint8_t>(peaks.high[x], 1);
    const float turns = (wholes[x] + parts[x] / range) / 6;
    hues[x] = static_cast<int>((turns + (turns < 0 ? 1.f : 0.f)) * 255);
    saturations[x] = pick<uint8_t>(ranges[x] != 0, static_cast<int>(range / top * 255), 0);
  }
  for (int x = 0; x < count; ++x) {
    const uint8_t top = peaks.high[x], saturation = saturations[x];
    const uint16_t position = 6 * static_cast<uint8_t>(hues[x] + shift);
    const uint8_t sector = position / 255, part = position + sector;
    const uint16_t kept = 65025 - saturation * pick<uint8_t>(sector % 2, part, 255 - part);
    // The exact products are multiples of 1 / 255^2, which is far coarser than Pillow's errors.
    sectors.moving[x] = static_cast<int>((top * kept + 32512) / 65025.f);
    sectors.bottom[x] = static_cast<uint16_t>(top * (255 - saturation) + 127) / 255;
    sectors.number[x] = sector;
  }
}

STOKER_LOOP void tensor_hue(const Peaks& peaks, int count, float shift, Sectors& sectors) {
  constexpr float kUnit = 1.0 / 255, kSixth = 1.0 / 6, kWhite = 255.999;
  for (int x = 0; x < count; ++x) {
    const float top = peaks.high[x] * kUnit;
    const float to_ahead = top - peaks.ahead[x] * kUnit, to_behind = top - peaks.behind[x] * kUnit;
    const float range = to_ahead > to_behind ? to_ahead : to_behind, is_grey = range == 0 ? 1 : 0;
    const float saturation = range / (top + is_grey), divisor = range + is_grey;
    const float sixths = (to_ahead / divisor + peaks.sector[x]) - to_behind / divisor;
    float hue = sixths * kSixth + 1;
    hue = hue - std::floor(hue) + shift;
    hue = 6 * (hue - std::floor(hue));

    const int sector = hue;
    const float loss = saturation * (hue - sector), kept = 1 - saturation;
    const float falling = 1 - loss, rising = loss + kept;
    sectors.moving[x] = static_cast<int>((sector & 1 ? falling : rising) * top * kWhite);
    sectors.bottom[x] = static_cast<int>(kept * top * kWhite);
    sectors.number[x] = sector;
  }
}

STOKER_LOOP void shift_hue(const uint8_t* rgb, ptrdiff_t stride, int count, double turn,
                           bool on_tensor, uint8_t* to, ptrdiff_t to_stride) {
  for (int x = 0; x < count; x += kHueRun, to += kHueRun) {
    const int length = std::min(kHueRun, count - x);
    const Peaks peaks(rgb + x, stride, length);
    Sectors sectors;
    if (on_tensor) {
      tensor_hue(peaks, length, turn, sectors);
    } else {
      pillow_hue(peaks, length, static_cast<int>(turn * 255), sectors);
    }
    sectors.to_rgb(peaks.high, length, to, to + to_stride, to + 2 * to_stride);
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
