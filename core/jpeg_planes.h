// From a JPEG's decoded samples to RGB planes, with libjpeg-turbo's upsampling and rounding.
#pragma once

#include "image.h"

namespace stoker::jpeg {

// The latest rows of one component, as far as they are needed for the pixels `wanted`.
class Plane {
 public:
  Plane() = default;
  // A sample covers `scale` pixels.
  Plane(Size picture, Size scale, Rect wanted);

  // The 8x8 blocks that must be written.
  Rect blocks() const { return blocks_; }
  // Blocks will come `rows` rows at a time, in `columns`, which include those that must be written.
  void allocate(int rows, Span columns, Scratch& scratch);
  ptrdiff_t row_stride() const { return stride_; }
  // A row of samples from the first of those columns on. It takes the place of an older one.
  uint8_t* row(int y) const { return samples_ + (y & row_mask_) * stride_; }
  // The last row of samples that a row of pixels depends on.
  int last_row_for(int y) const;
  // The wanted pixels of a row, valid until the next call.
  const uint8_t* pixels(int y) const;

 private:
  int covering_row(int y) const;
  // The row that is blended into a row of pixels, beside the one that covers it.
  int further_row(int y) const;

  Size size_, scale_;
  bool blends_across_ = false, blends_down_ = false;
  // The wanted pixels of a row, and the samples that cover them.
  Span columns_, samples_across_;
  Rect blocks_;
  uint8_t *samples_ = nullptr, *upsampled_ = nullptr;
  ptrdiff_t stride_ = 0;
  int row_mask_ = 0, origin_ = 0;
};

}  // namespace stoker::jpeg
