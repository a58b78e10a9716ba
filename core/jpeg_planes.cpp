#include "jpeg_planes.h"

#include <algorithm>
#include <bit>

#include "jpeg_frame.h"
#include "kernels.h"

namespace stoker::jpeg {
namespace {

// Room on either side of a row, for its repeated edge and for whole vectors.
constexpr int kMargin = 32;

Span blocks_for(Span pixels, int scale, bool blends, int extent) {
  // Only the outer pixel of a sample is blended with the neighbour on that side.
  const int first = std::max(pixels.begin - blends, 0) / scale;
  const int last = std::min((pixels.end - 1 + blends) / scale, extent - 1);
  return {first / kBlockSide, last / kBlockSide + 1};
}

}  // namespace

Plane::Plane(Size picture, Size scale, Rect wanted)
    : size_{divide_up(picture.height, scale.height), divide_up(picture.width, scale.width)},
      scale_(scale),
      columns_(wanted.columns),
      samples_across_{columns_.begin / scale.width, divide_up(columns_.end, scale.width)} {
  // The library repeats samples at any other scale, and where there are very few of them.
  blends_across_ = scale.width == 2 && scale.height <= 2 && size_.width > 2;
  blends_down_ = scale.height == 2 && (scale.width == 1 || blends_across_);
  blocks_ = {blocks_for(wanted.rows, scale.height, blends_down_, size_.height),
             blocks_for(wanted.columns, scale.width, blends_across_, size_.width)};
}

void Plane::allocate(int rows, Span columns, Scratch& scratch) {
  // The last row of pixels may have to wait for the next blocks.
  row_mask_ = std::bit_ceil<unsigned>(rows * kBlockSide + 1) - 1;
  origin_ = columns.begin * kBlockSide;
  stride_ = columns.length() * kBlockSide + 2 * kMargin;
  samples_ = scratch.take<uint8_t>((row_mask_ + 1) * stride_) + kMargin;
  upsampled_ = scratch.take<uint8_t>(columns_.length() + 2 * kMargin);
}

// Dividing by a variable is slow, and nearly every file has a scale of one or two.
int Plane::covering_row(int y) const {
  return scale_.height <= 2 ? y >> (scale_.height - 1) : y / scale_.height;
}

int Plane::further_row(int y) const {
  if (!blends_down_) return covering_row(y);
  return std::clamp(y / 2 + (y % 2 ? 1 : -1), 0, size_.height - 1);
}

int Plane::last_row_for(int y) const { return std::max(covering_row(y), further_row(y)); }

const uint8_t* Plane::pixels(int y) const {
  if (scale_ == Size{1, 1}) return row(y) + (columns_.begin - origin_);
  const auto [first, end] = samples_across_;
  const int count = end - first;
  uint8_t* const near = row(covering_row(y)) + (first - origin_);
  uint8_t* const far = row(further_row(y)) + (first - origin_);
  uint8_t* const to = upsampled_;
  if (blends_across_) {
    for (uint8_t* samples : {near, far}) {
      if (first == 0) samples[-1] = samples[0];
      if (end == size_.width) samples[count] = samples[count - 1];
    }
    // The library rounds neighbouring pixels differently, so that errors cancel.
    kernels().double_width(near, far, count, blends_down_ ? 8 : 4, blends_down_ ? 7 : 8, to);
  } else if (blends_down_) {
    const int bias = 1 + y % 2;
    for (int x = 0; x < count; ++x) to[x] = (3 * near[x] + far[x] + bias) >> 2;
  } else {
    // No scale is above four, and each sample overwrites what the one before spilt.
    const ptrdiff_t scale = scale_.width;
    for (int x = 0; x < count; ++x) std::fill_n(to + x * scale, 4, near[x]);
  }
  return to + (columns_.begin - first * scale_.width);
}

}  // namespace stoker::jpeg
