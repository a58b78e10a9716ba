// Undoes PNG's filters. A pixel needs the finished ones to its left and above it, so a row alone
// cannot fill a vector. Here each byte of a vector is another row, one pixel behind the row above.
#include "simd.h"

#ifdef SIMD

namespace stoker::simd {
namespace {

constexpr int kRows = sizeof(Vector);
static_assert(Band::kRows % kRows == 0);

SIMD inline Vector is_at_most_half(Vector part, Vector whole) {
  return is_at_most(part, subtract_or_zero(whole, part));
}

// Paeth's choice is the corner in the middle third between the other two. Outside it, the choice
// is the one that the corner is further from.
SIMD inline Vector paeth(Vector left, Vector above, Vector corner) {
  const Vector low = lesser(left, above), high = greater(left, above);
  const Vector to_low = subtract_or_zero(corner, low), to_high = subtract_or_zero(high, corner);
  const Vector unless_high = choose(is_at_most_half(to_high, to_low), low, corner);
  return choose(is_at_most_half(to_low, to_high), high, unless_high);
}

// With zero for the neighbours that they ignore, Paeth's formula serves all filters but one.
class Predictor {
 public:
  SIMD explicit Predictor(const Band& band) {
    uint8_t numbers[kRows];
    for (int r = 0; r < kRows; ++r) numbers[r] = band.from[r * band.from_stride];
    const Vector filters = load_lanes(numbers, kTile);
    averages_ = is_equal(filters, repeat(kAverage));
    sees_corner_ = is_equal(filters, repeat(kPaeth));
    sees_left_ = sees_corner_ | is_equal(filters, repeat(kSub));
    sees_above_ = sees_corner_ | is_equal(filters, repeat(kUp));
  }

  SIMD Vector operator()(Vector left, Vector above, Vector corner) const {
    return paeth(left & sees_left_, above & sees_above_, corner & sees_corner_) |
           (mean_rounded_down(left, above) & averages_);
  }

 private:
  Vector averages_, sees_left_, sees_above_, sees_corner_;
};

template <int kPixel>
SIMD void unfilter_diagonals(const Band& band) {
  const Predictor predict(band);
  const ptrdiff_t from_stride = band.from_stride - kPixel, to_stride = band.to_stride - kPixel;
  const uint8_t *from = band.from + 1, *top = band.to - band.to_stride;
  uint8_t* to = band.to;
  // Until a row begins, it gets zeros and so gives zeros, which is what lies left of the picture.
  Vector has_begun = repeat(0), left[kPixel] = {}, corner[kPixel] = {};
  const int end = band.count + (band.rows - 1) * kPixel;
  for (int at = 0; at < end; at += kTile * kPixel) {
    Vector bytes[kTile * kPixel];
    for (int first = 0; first < kTile * kPixel; first += kTile) {
      for (int r = 0; r < kTile; ++r) {
        bytes[first + r] = load_lanes(from + at + first + r * from_stride, kTile * from_stride);
      }
      transpose(bytes + first);
    }
    for (int x = 0; x < kTile * kPixel; x += kPixel) {
      has_begun = shift_in(0xff, has_begun);
#pragma GCC unroll 4
      for (int c = 0; c < kPixel; ++c) {
        const Vector above = shift_in(top[at + x + c], left[c]);
        left[c] = add(bytes[x + c] & has_begun, predict(left[c], above, corner[c]));
        corner[c] = above;
        bytes[x + c] = left[c];
      }
    }
    for (int first = 0; first < kTile * kPixel; first += kTile) {
      transpose(bytes + first);
      for (int r = 0; r < kTile; ++r) {
        store_lanes(to + at + first + r * to_stride, kTile * to_stride, bytes[first + r]);
      }
    }
  }
}

bool looks_left(const Band& band) {
  for (int r = 0; r < band.rows; ++r) {
    const uint8_t filter = band.from[r * band.from_stride];
    if (filter != kUnfiltered && filter != kUp) return true;
  }
  return false;
}

}  // namespace

void unfilter(const Band& band) {
  constexpr std::array by_pixel{unfilter_diagonals<1>, unfilter_diagonals<2>, unfilter_diagonals<3>,
                                unfilter_diagonals<4>};
  for (int top = 0; top < band.rows; top += kRows) {
    Band part = band;
    part.from += top * band.from_stride;
    part.to += top * band.to_stride;
    part.rows = std::min(kRows, band.rows - top);
    (looks_left(part) ? by_pixel[band.pixel - 1] : portable_kernels().unfilter)(part);
  }
}

}  // namespace stoker::simd

#endif
