#include "image.h"

#include <cstring>

#include "kernels.h"

namespace stoker {

Image Image::part(Rect inner) const {
  Image view = *this;
  view.data += (inner.rows.begin - area.rows.begin) * row_stride +
               (inner.columns.begin - area.columns.begin) * column_stride;
  view.area = inner;
  return view;
}

Image Image::repeated(int times) const {
  Image view = *this;
  view.channels = times;
  view.plane_stride = 0;
  return view;
}

uint8_t* Scratch::take_bytes(size_t count) {
  if (used_ == blocks_.size()) blocks_.emplace_back();
  Block& block = blocks_[used_++];
  const size_t needed = count + kAlignment + kSlack;
  if (block.capacity < needed) {
    block = {};
    // Growing in steps keeps a run of ever larger images from reallocating each time.
    const size_t capacity = needed + needed / 4;
    block = {std::unique_ptr<uint8_t[]>(new uint8_t[capacity]), capacity};
  }
  uint8_t* start = block.bytes.get();
  return start + (-reinterpret_cast<uintptr_t>(start) % kAlignment);
}

Image Scratch::image(int channels, Rect area) {
  const ptrdiff_t row_stride = (area.columns.length() + kAlignment - 1) / kAlignment * kAlignment;
  const ptrdiff_t plane_stride = row_stride * area.rows.length();
  return {take_bytes(plane_stride * channels), channels, area, plane_stride, row_stride, 1, true};
}

Image planar(const Image& image, Scratch& scratch) {
  if (image.column_stride == 1 && image.has_slack) return image;
  const Image copy = scratch.image(image.channels, image.area);
  const int width = image.width();
  if (image.channels == 3 && image.plane_stride == 1 && image.column_stride == 3) {
    for (int y = 0; y < image.height(); ++y) {
      kernels().split_rgb(image.row(0, y), width, copy.row(0, y), copy.plane_stride);
    }
    return copy;
  }
  for (int c = 0; c < image.channels; ++c) {
    for (int y = 0; y < image.height(); ++y) {
      const uint8_t* from = image.row(c, y);
      uint8_t* to = copy.row(c, y);
      if (image.column_stride == 1) {
        std::memcpy(to, from, width);
      } else if (image.column_stride == -1) {
        kernels().mirror(from, width, to);
      } else {
        for (int x = 0; x < width; ++x) to[x] = from[x * image.column_stride];
      }
    }
  }
  return copy;
}

}  // namespace stoker
