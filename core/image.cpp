#include "image.h"

#include <algorithm>
#include <cstdlib>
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
  const size_t needed = count + kSlack;
  if (block.size() < needed) {
    capacity_ -= block.size();
    // Growing in steps keeps a run of ever larger images from reallocating each time.
    block.enlarge(needed + needed / 4);
    capacity_ += block.size();
  }
  return block.data();
}

Image Scratch::image(int channels, Rect area) {
  const ptrdiff_t row_stride = (area.columns.length() + kAlignment - 1) / kAlignment * kAlignment;
  const ptrdiff_t plane_stride = row_stride * area.rows.length();
  return {take_bytes(plane_stride * channels), channels, area, plane_stride, row_stride, 1, true};
}

Histogram histogram_of(const Image& image, int channel) {
  // Neighbours are often equal, and with one table each count would wait for the one before.
  constexpr int kTables = 4;
  std::array<Histogram, kTables> counts{};
  for (int y = 0; y < image.height(); ++y) {
    const uint8_t* row = image.row(channel, y);
    int x = 0;
    for (const int last = image.width() - kTables; x <= last; x += kTables) {
      for (int t = 0; t < kTables; ++t) ++counts[t][row[x + t]];
    }
    for (; x < image.width(); ++x) ++counts[0][row[x]];
  }
  for (int t = 1; t < kTables; ++t) {
    for (int level = 0; level < kLevels; ++level) counts[0][level] += counts[t][level];
  }
  return counts[0];
}

Image planar(const Image& image, Scratch& scratch) {
  return image.column_stride == 1 && image.has_slack ? image : copy_of(image, scratch);
}

Image settled(const Image& image, Scratch& scratch) {
  if (!image.pending_tables) return image;
  const Image from = planar(image, scratch), to = scratch.image(image.channels, image.area);
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height(); ++y) {
      kernels().look_up(from.row(c, y), to.width(), image.pending_tables + c * kLevels,
                        to.row(c, y));
    }
  }
  return to;
}

namespace {

// In tiles, because a turned image's columns are far apart.
void copy_strided(const Image& from, const Image& to) {
  constexpr int kTile = 32;
  const ptrdiff_t step = from.column_stride;
  for (int c = 0; c < to.channels; ++c) {
    for (int left = 0; left < to.width(); left += kTile) {
      const int right = std::min(left + kTile, to.width());
      for (int y = 0; y < to.height(); ++y) {
        const uint8_t* in = from.row(c, y);
        uint8_t* out = to.row(c, y);
        for (int x = left; x < right; ++x) out[x] = in[x * step];
      }
    }
  }
}

}  // namespace

Image copy_of(const Image& image, Scratch& scratch) {
  const Image copy = scratch.image(image.channels, image.area);
  const int width = image.width();
  if (image.channels == 3 && image.plane_stride == 1 &&
      (image.column_stride == 3 || image.column_stride == 4)) {
    const auto split = image.column_stride == 3 ? kernels().split_rgb : kernels().split_rgbx;
    for (int y = 0; y < image.height(); ++y) {
      split(image.row(0, y), width, copy.row(0, y), copy.plane_stride);
    }
    return copy;
  }
  if (std::abs(image.column_stride) != 1) {
    copy_strided(image, copy);
    return copy;
  }
  for (int c = 0; c < image.channels; ++c) {
    for (int y = 0; y < image.height(); ++y) {
      const uint8_t* from = image.row(c, y);
      uint8_t* to = copy.row(c, y);
      if (image.column_stride == 1) {
        std::memcpy(to, from, width);
      } else {
        kernels().mirror(from, width, to);
      }
    }
  }
  return copy;
}

}  // namespace stoker
