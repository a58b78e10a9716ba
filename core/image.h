// Views of 8-bit images, and the scratch memory that intermediate ones live in.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "block.h"

namespace stoker {

constexpr int kMaxChannels = 3;
// Steps that only move bytes also take the two planes of 16-bit values, and colours with alpha.
constexpr int kMaxPlanes = 4;
constexpr int kLevels = 256;

struct Size {
  int height = 0;
  int width = 0;
  bool operator==(const Size&) const = default;
};

// The half-open range [begin, end) along one axis.
struct Span {
  int begin = 0;
  int end = 0;
  int length() const { return end - begin; }
  Span shifted(int by) const { return {begin + by, end + by}; }
  bool within(int extent) const { return begin >= 0 && end <= extent; }
};

struct Rect {
  Span rows;
  Span columns;
  static Rect of(Size size) { return {{0, size.height}, {0, size.width}}; }
};

// The part `area` of a larger picture. Strides may be negative (flipped) or zero (repeated).
struct Image {
  uint8_t* data = nullptr;
  int channels = 0;
  Rect area;
  ptrdiff_t plane_stride = 0;
  ptrdiff_t row_stride = 0;
  ptrdiff_t column_stride = 1;
  // Scratch memory has slack behind it, which vector kernels may read. The user's has none.
  bool has_slack = false;
  // 256 entries a channel that the levels have yet to go through.
  const uint8_t* pending_tables = nullptr;

  int height() const { return area.rows.length(); }
  int width() const { return area.columns.length(); }
  // The first pixel of the view's y-th row.
  uint8_t* row(int channel, int y) const { return data + channel * plane_stride + y * row_stride; }
  Image part(Rect inner) const;
  // The first channel, `times` times over.
  Image repeated(int times) const;
};

// One thread's working memory, reused from sample to sample.
class Scratch {
 public:
  static constexpr size_t kAlignment = 32;
  static constexpr size_t kSlack = 64;

  void rewind() { used_ = 0; }
  // Gives the memory back if there is more of it than `most`. Nothing taken may be in use.
  void free_above(size_t most) {
    if (capacity_ > most) *this = {};
  }

  // Uninitialised room for `count` items, valid until rewind().
  template <typename T>
  T* take(size_t count) {
    return reinterpret_cast<T*>(take_bytes(count * sizeof(T)));
  }

  // A planar image whose rows may be written in whole vectors.
  Image image(int channels, Rect area);

 private:
  uint8_t* take_bytes(size_t count);

  std::vector<Block> blocks_;
  size_t used_ = 0, capacity_ = 0;
};

// How many images ahead to ask for the first line, which finds the page, and then for the rest.
constexpr size_t kFar = 8, kNear = 2;

// Shuffling makes each small image a string of cache misses, too short for the hardware to predict.
// Were this not inlined, GCC would drop the call for having no effect.
[[gnu::always_inline]] inline void prefetch(const Image& image) {
  constexpr ptrdiff_t kLine = 64, kMost = 4096;
  const ptrdiff_t planes = image.channels > 1 ? image.channels * image.plane_stride : 0;
  const ptrdiff_t bytes = std::max(image.height() * image.row_stride, planes);
  if (bytes <= 0 || bytes > kMost) return;
  for (ptrdiff_t at = 0; at < bytes; at += kLine) __builtin_prefetch(image.data + at);
  __builtin_prefetch(image.data + bytes - 1);
}

using Histogram = std::array<int64_t, kLevels>;

// The image must have adjacent columns.
Histogram histogram_of(const Image& image, int channel);

Image copy_of(const Image& image, Scratch& scratch);

// The image with its pending tables applied.
Image settled(const Image& image, Scratch& scratch);

// The same pixels with adjacent columns and slack behind them; copies only when it must.
Image planar(const Image& image, Scratch& scratch);

}  // namespace stoker
