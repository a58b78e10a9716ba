// Pillow's interpolation for affine transforms, a row at a time. It works in doubles.
#pragma once

#include <cmath>
#include <cstring>

#include "loops.h"

namespace stoker::loops {

template <bool kFused>
STOKER_LOOP void find_places_as(const double* line, Span span, int row_stride,
                                const Places& places) {
  const double a = line[0], b = line[1], c = line[2], d = line[3], e = line[4], f = line[5];
  int32_t* __restrict offsets = places.offsets;
  double* __restrict right = places.right;
  double* __restrict below = places.below;
  for (int i = 0; i < span.length(); ++i) {
    const double centre = span.begin + i + 0.5;
    const double x = multiply_add(kFused, a, centre, b) + c - 0.5;
    const double y = multiply_add(kFused, d, centre, e) + f - 0.5;
    const double column = std::floor(x), row = std::floor(y);
    offsets[i] = static_cast<int>(row) * row_stride + static_cast<int>(column);
    right[i] = x - column;
    below[i] = y - row;
  }
}

STOKER_LOOP void find_places(const double* line, Span span, int row_stride, bool fused,
                             const Places& places) {
  if (fused) return find_places_as<true>(line, span, row_stride, places);
  find_places_as<false>(line, span, row_stride, places);
}

template <bool kFused, typename Level>
STOKER_LOOP double linear(Level first, Level second, double t) {
  return multiply_add<double>(kFused, second - first, t, first);
}

// Whole levels are summed as integers, which is exact too and takes half as many vectors.
template <bool kFused, typename Level>
STOKER_LOOP double cubic(Level before, Level first, Level second, Level after, double t) {
  double sum = first - before - second + after;
  sum = multiply_add<double>(kFused, t, sum, 2 * (before - first) + second - after);
  sum = multiply_add<double>(kFused, t, sum, second - before);
  return multiply_add<double>(kFused, t, sum, first);
}

STOKER_LOOP bool are_all_zero(const double* fractions, int count) {
  int others = 0;
  for (int i = 0; i < count; ++i) others += fractions[i] != 0;
  return !others;
}

// Shearing and shifting along one axis leave whole coordinates along the other, where the cubic
// gives the pixel itself. `step` leads to the next pixel along the axis that is left.
template <bool kFused>
STOKER_LOOP void cubic_along(const uint8_t* plane, ptrdiff_t step,
                             const int32_t* __restrict offsets, const double* __restrict fractions,
                             int count, uint32_t* __restrict words, uint8_t* __restrict to) {
  if (step == 1) {
    for (int i = 0; i < count; ++i) std::memcpy(words + i, plane + offsets[i] - 1, 4);
  } else {
    for (int i = 0; i < count; ++i) {
      const uint8_t* at = plane + offsets[i];
      words[i] = at[-step] | at[0] << 8 | at[step] << 16 | uint32_t{at[2 * step]} << 24;
    }
  }
  for (int i = 0; i < count; ++i) {
    const auto pixel = [word = words[i]](int place) -> int { return word >> 8 * place & 255; };
    const int value = cubic<kFused>(pixel(0), pixel(1), pixel(2), pixel(3), fractions[i]);
    to[i] = std::min(std::max(value, 0), 255);
  }
}

// Fetches four neighbouring pixels a word, so that the arithmetic has nothing to gather.
template <bool kFused>
STOKER_LOOP void interpolate_as(const uint8_t* plane, ptrdiff_t row_stride, const Places& places,
                                int count, bool is_cubic, uint32_t* __restrict words,
                                uint8_t* __restrict to) {
  const double* __restrict right = places.right;
  const double* __restrict below = places.below;
  const int32_t* __restrict offsets = places.offsets;
  if (is_cubic && are_all_zero(below, count)) {
    return cubic_along<kFused>(plane, 1, offsets, right, count, words, to);
  }
  if (is_cubic && are_all_zero(right, count)) {
    return cubic_along<kFused>(plane, row_stride, offsets, below, count, words, to);
  }
  for (int r = !is_cubic; r < 3 + is_cubic; ++r) {
    const uint8_t* row = plane + (r - 1) * row_stride - 1;
    for (int i = 0; i < count; ++i) std::memcpy(words + r * count + i, row + offsets[i], 4);
  }
  const auto pixel = [=](int r, int i, int column) -> int {
    return words[r * count + i] >> 8 * column & 255;
  };
  if (!is_cubic) {
    for (int i = 0; i < count; ++i) {
      const double upper = linear<kFused>(pixel(1, i, 1), pixel(1, i, 2), right[i]);
      const double lower = linear<kFused>(pixel(2, i, 1), pixel(2, i, 2), right[i]);
      to[i] = static_cast<int>(linear<kFused>(upper, lower, below[i]));
    }
    return;
  }
  for (int i = 0; i < count; ++i) {
    double rows[4];
    for (int r = 0; r < 4; ++r) {
      rows[r] =
          cubic<kFused>(pixel(r, i, 0), pixel(r, i, 1), pixel(r, i, 2), pixel(r, i, 3), right[i]);
    }
    const int value = cubic<kFused>(rows[0], rows[1], rows[2], rows[3], below[i]);
    to[i] = std::min(std::max(value, 0), 255);
  }
}

STOKER_LOOP void interpolate(const uint8_t* plane, ptrdiff_t row_stride, const Places& places,
                             int count, bool is_cubic, bool fused, uint32_t* words, uint8_t* to) {
  if (fused) return interpolate_as<true>(plane, row_stride, places, count, is_cubic, words, to);
  interpolate_as<false>(plane, row_stride, places, count, is_cubic, words, to);
}

}  // namespace stoker::loops
