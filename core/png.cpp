#include "png.h"

#include <algorithm>
#include <cstring>

#include "kernels.h"
#include "png_codes.h"

namespace stoker::png {
namespace {

constexpr size_t kDeepValues = 1 << 16;

size_t row_bytes(const Header& header, int width) {
  return header.depth < 8 ? (width * header.depth + 7) / 8 : width * planes_of(header);
}

// A row begins with the number of its filter.
size_t stride_of(const Header& header) { return 1 + row_bytes(header, header.size.width); }

bool may_refuse_values(const Header& header, const Options& options) {
  return header.hints & kIsDeep && !options.planes && options.deep_levels.size() < kDeepValues;
}

// libdeflate cannot be told to stop, but it does when its output is full. How much it has written
// by then is shown by a later row's filter, which is given an impossible number first.
bool inflate_beginning(Bytes stream, const Header& header, int rows, uint8_t* to) {
  // It may write some rubbish past what it has inflated, and it leaves out a match that is cut off.
  constexpr size_t kRubbish = 256, kLongestMatch = 258;
  const size_t stride = stride_of(header), sign = (rows + kRubbish / stride + 1) * stride;
  const size_t size = sign + 1 + kLongestMatch;
  if (size >= stride * header.size.height) return false;
  to[sign] = kRowFilters;
  inflate(stream, {to, size});
  return to[sign] < kRowFilters;
}

// Writes the wanted columns of unfiltered rows to planes.
class RowWriter {
 public:
  RowWriter(const Header& header, const Options& options, Rect area, Scratch& scratch)
      : header_(header),
        options_(options),
        image_(scratch.image(count_planes(header, options), area)) {}

  // Returns false if the options refuse a value.
  bool write(const uint8_t* row, int y) const {
    uint8_t* to = image_.row(0, y - image_.area.rows.begin);
    const uint8_t* from = row + image_.area.columns.begin * planes_of(header_);
    if (header_.depth < 8) {
      unpack(row, to);
    } else if (header_.hints & kIsDeep) {
      return write_deep(from, to);
    } else if (header_.hints & kHasAlpha) {
      write_with_alpha(from, to);
    } else if (header_.hints & (kIsGrey | kHasPalette)) {
      std::memcpy(to, from, image_.width());
    } else {
      kernels().split_rgb(from, image_.width(), to, image_.plane_stride);
    }
    return true;
  }

  const Image& image() const { return image_; }

 private:
  static int count_planes(const Header& header, const Options& options) {
    if (options.planes) return options.planes;
    return header.hints & (kIsGrey | kHasPalette) ? 1 : kMaxChannels;
  }

  void unpack(const uint8_t* row, uint8_t* __restrict to) const {
    const int depth = header_.depth, mask = (1 << depth) - 1;
    const Span columns = image_.area.columns;
    for (int bit = columns.begin * depth; bit < columns.end * depth; bit += depth) {
      *to++ = row[bit >> 3] >> (8 - depth - (bit & 7)) & mask;
    }
  }

  bool write_deep(const uint8_t* from, uint8_t* __restrict to) const {
    const ptrdiff_t width = image_.width(), high = image_.plane_stride;
    if (options_.planes) {
      for (ptrdiff_t x = 0; x < width; ++x) to[x] = from[2 * x + 1];
      for (ptrdiff_t x = 0; x < width; ++x) to[high + x] = from[2 * x];
      return true;
    }
    const Bytes levels = options_.deep_levels;
    for (ptrdiff_t x = 0; x < width; ++x) {
      const size_t value = from[2 * x] << 8 | from[2 * x + 1];
      if (value >= levels.size()) return false;
      to[x] = levels[value];
    }
    return true;
  }

  void write_with_alpha(const uint8_t* from, uint8_t* __restrict to) const {
    const ptrdiff_t width = image_.width(), plane = image_.plane_stride;
    kernels().split_rgbx(from, width, to, plane);
    const uint8_t* alpha = from + kMaxChannels;
    const Bytes matte = options_.matte;
    if (options_.planes) {
      for (ptrdiff_t x = 0; x < width; ++x) to[kMaxChannels * plane + x] = alpha[4 * x];
      return;
    }
    for (ptrdiff_t x = 0; !matte.empty() && x < width; ++x) {
      if (alpha[4 * x] == kLevels - 1) continue;
      const uint8_t* levels = &matte[alpha[4 * x] * kLevels];
      for (int c = 0; c < kMaxChannels; ++c) to[c * plane + x] = levels[from[4 * x + c]];
    }
  }

  const Header& header_;
  const Options& options_;
  Image image_;
};

// An index past the palette's end is black.
Image look_up(const Image& indices, Bytes palette, Scratch& scratch) {
  uint8_t* tables = scratch.take<uint8_t>(kMaxChannels * kLevels);
  std::fill_n(tables, kMaxChannels * kLevels, 0);
  for (size_t i = 0; i < palette.size(); ++i) {
    tables[i % kMaxChannels * kLevels + i / kMaxChannels] = palette[i];
  }
  Image colours = indices.repeated(kMaxChannels);
  colours.pending_tables = tables;
  return settled(colours, scratch);
}

}  // namespace

bool can_decode(const Header& header, const Options& options) {
  if (!header.is_plain_png || !library()) return false;
  if (options.planes) return planes_of(header) == options.planes;
  return !header.has_transparency && !(header.hints & kIsDeep && options.deep_levels.empty());
}

size_t scanline_bytes(const Header& header, size_t file_size) {
  // The longest match takes two bits.
  constexpr size_t kBestCompression = 1032;
  const size_t stride = stride_of(header), size = stride * header.size.height;
  return size > kBestCompression * file_size ? 0 : size + Band::kRows * stride + Band::kMargin;
}

std::optional<Scanlines> inflate_rows(Bytes bytes, const Header& header,
                                      std::optional<int> sound_rows, uint8_t* memory,
                                      Scratch& scratch) {
  const auto contents = read_chunks(bytes, header, sound_rows.has_value(), scratch);
  if (!contents) return std::nullopt;
  Scanlines lines{memory, contents->palette, contents->has_late_metadata};
  lines.is_partial = sound_rows && inflate_beginning(contents->stream, header, *sound_rows, memory);
  if (lines.is_partial) return lines;
  const size_t stride = stride_of(header), size = stride * header.size.height;
  if (inflate(contents->stream, {memory, size}) != size) return std::nullopt;
  if (!sound_rows && !begins_strictly(contents->stream)) return std::nullopt;
  for (size_t at = 0; at < size; at += stride) {
    if (memory[at] >= kRowFilters) return std::nullopt;
  }
  return lines;
}

int rows_needed(const Header& header, const Options& options, Rect wanted) {
  return may_refuse_values(header, options) ? header.size.height : wanted.rows.end;
}

std::optional<Image> unfilter(const Scanlines& lines, const Header& header, const Options& options,
                              Rect wanted, Scratch& scratch) {
  if (options.wants_metadata && lines.has_late_metadata) return std::nullopt;
  const Rect area = may_refuse_values(header, options) ? Rect::of(header.size) : wanted;
  const RowWriter writer(header, options, area, scratch);
  const ptrdiff_t stride = stride_of(header), count = row_bytes(header, area.columns.end);
  // The first of these rows is the one above the band.
  const ptrdiff_t to_stride = count + 2 * Band::kMargin;
  uint8_t* const above = scratch.take<uint8_t>((1 + Band::kRows) * to_stride) + Band::kMargin;
  std::fill_n(above, count, 0);
  // A pixel depends on those to its left, and on those above it as far as the filters look up.
  int top = area.rows.begin;
  while (top && lines.data[top * stride] >= kUp) --top;
  for (; top < area.rows.end; top += Band::kRows) {
    const int rows = std::min(Band::kRows, area.rows.end - top);
    kernels().unfilter({lines.data + top * stride, stride, above + to_stride, to_stride, rows,
                        static_cast<int>(count), planes_of(header)});
    for (int y = std::max(top, area.rows.begin); y < top + rows; ++y) {
      if (!writer.write(above + (1 + y - top) * to_stride, y)) return std::nullopt;
    }
    std::copy_n(above + rows * to_stride, count, above);
  }
  const Image image = writer.image().part(wanted);
  if (options.planes || image.channels == kMaxChannels) return image;
  return header.hints & kHasPalette ? look_up(image, lines.palette, scratch)
                                    : image.repeated(kMaxChannels);
}

}  // namespace stoker::png
