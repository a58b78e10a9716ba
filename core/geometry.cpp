// Primitives that move pixels without mixing them.
#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "primitive.h"

namespace stoker {
namespace {

// The position inside [0, extent) that `position` shows. Constant borders count as edges here.
int fold(int position, int extent, Border border) {
  if (position >= 0 && position < extent) return position;
  if (border == Border::kConstant || border == Border::kEdge || extent == 1) {
    return std::clamp(position, 0, extent - 1);
  }
  const int repeats_edge = border == Border::kSymmetric;
  const int period = 2 * (extent - 1 + repeats_edge);
  const int phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase - repeats_edge;
}

Span folded(Span span, int extent, Border border) {
  if (span.within(extent)) return span;
  if (border == Border::kConstant || border == Border::kEdge) {
    return {fold(span.begin, extent, border), fold(span.end - 1, extent, border) + 1};
  }
  Span hull{extent, 0};
  for (int position = span.begin; position < span.end; ++position) {
    const int inside = fold(position, extent, border);
    hull = {std::min(hull.begin, inside), std::max(hull.end, inside + 1)};
  }
  return hull;
}

// The offsets within `span` that fall inside [0, extent).
Span overlap(Span span, int extent) {
  return {std::clamp(-span.begin, 0, span.length()),
          std::clamp(extent - span.begin, 0, span.length())};
}

// Rows of small images are too short to pay for a call to memcpy.
void copy_row(uint8_t* to, const uint8_t* from, int count) {
  if (count < 16 || count > 32) {
    std::memcpy(to, from, count);
    return;
  }
  std::memcpy(to, from, 16);
  std::memcpy(to + count - 16, from + count - 16, 16);
}

struct Window {
  explicit Window(const Instruction& step, Rect wanted)
      : shown{wanted.rows.shifted(step.integer(0)), wanted.columns.shifted(step.integer(1))},
        border(static_cast<Border>(step.integer(4))) {}
  Rect shown;
  Border border;
};

void pad_with_constant(const Instruction& step, Rect shown, Size input, const Image& from,
                       const Image& to) {
  const Span rows = overlap(shown.rows, input.height),
             columns = overlap(shown.columns, input.width);
  for (int c = 0; c < to.channels; ++c) {
    std::memset(to.row(c, 0), step.integer(5 + c), to.plane_stride);
    const uint8_t* in = from.row(c, 0);
    uint8_t* out = to.row(c, rows.begin) + columns.begin;
    const ptrdiff_t in_stride = from.row_stride, out_stride = to.row_stride;
    for (int y = 0; y < rows.length(); ++y) {
      copy_row(out + y * out_stride, in + y * in_stride, columns.length());
    }
  }
}

void pad_with_pixels(const Window& window, Size input, const Image& from, const Image& to,
                     Scratch& scratch) {
  const Span inside = overlap(window.shown.columns, input.width);
  int* columns = scratch.take<int>(to.width());
  for (int x = 0; x < to.width(); ++x) {
    columns[x] =
        fold(window.shown.columns.begin + x, input.width, window.border) - from.area.columns.begin;
  }
  for (int y = 0; y < to.height(); ++y) {
    const int row = fold(window.shown.rows.begin + y, input.height, window.border);
    for (int c = 0; c < to.channels; ++c) {
      const uint8_t* in = from.row(c, row - from.area.rows.begin);
      uint8_t* out = to.row(c, y);
      for (int x = 0; x < inside.begin; ++x) out[x] = in[columns[x]];
      if (inside.length())
        copy_row(out + inside.begin, in + columns[inside.begin], inside.length());
      for (int x = inside.end; x < to.width(); ++x) out[x] = in[columns[x]];
    }
  }
}

Size window_size(const Instruction& step, Size) { return {step.integer(2), step.integer(3)}; }

Rect window_needs(const Instruction& step, Size input, Rect wanted) {
  const Window window(step, wanted);
  return {folded(window.shown.rows, input.height, window.border),
          folded(window.shown.columns, input.width, window.border)};
}

Image run_window(const Instruction& step, Size input, const Image& image, Rect wanted,
                 Scratch& scratch) {
  const Window window(step, wanted);
  if (window.shown.rows.within(input.height) && window.shown.columns.within(input.width)) {
    Image view = image;
    view.area = wanted;
    return view;
  }
  const Image from = image.column_stride == 1 ? image : planar(image, scratch);
  const Image to = scratch.image(image.channels, wanted);
  if (window.border == Border::kConstant) {
    pad_with_constant(step, window.shown, input, from, to);
  } else {
    pad_with_pixels(window, input, from, to, scratch);
  }
  return to;
}

Rect flip_needs(const Instruction& step, Size input, Rect wanted) {
  const bool left_right = step.integer(0);
  Span& span = left_right ? wanted.columns : wanted.rows;
  const int extent = left_right ? input.width : input.height;
  span = {extent - span.end, extent - span.begin};
  return wanted;
}

Image run_flip(const Instruction& step, Size, const Image& image, Rect wanted, Scratch&) {
  const bool left_right = step.integer(0);
  Image view = image;
  ptrdiff_t& stride = left_right ? view.column_stride : view.row_stride;
  view.data += stride * ((left_right ? image.width() : image.height()) - 1);
  stride = -stride;
  view.area = wanted;
  return view;
}

Size transposed_size(const Instruction&, Size input) { return {input.width, input.height}; }

Rect transpose_needs(const Instruction&, Size, Rect wanted) {
  return {wanted.columns, wanted.rows};
}

Image run_transpose(const Instruction&, Size, const Image& image, Rect wanted, Scratch&) {
  Image view = image;
  std::swap(view.row_stride, view.column_stride);
  view.area = wanted;
  return view;
}

Image run_fill(const Instruction& step, Size, const Image& image, Rect wanted, Scratch& scratch) {
  const Rect box = box_in_arguments(step);
  const Span rows = overlap(wanted.rows.shifted(-box.rows.begin), box.rows.length());
  const Span columns = overlap(wanted.columns.shifted(-box.columns.begin), box.columns.length());
  const Image to = copy_of(image, scratch);
  for (int c = 0; c < to.channels; ++c) {
    for (int y = rows.begin; y < rows.end; ++y) {
      std::memset(to.row(c, y) + columns.begin, step.integer(4 + c), columns.length());
    }
  }
  return to;
}

Image unchanged(const Instruction&, Size, const Image& image, Rect, Scratch&) { return image; }

// Calls visit(i, source) for each wanted output. Rounding errors decide ties: torch multiplies in
// floats, and Pillow adds up its step, so that must start from the first output here too.
template <typename Visit>
void walk_nearest(int extent, int new_extent, bool on_tensor, Span wanted, Visit visit) {
  const auto show = [&](int i, int source) {
    visit(i - wanted.begin, std::min(source, extent - 1));
  };
  if (on_tensor) {
    const float step = static_cast<float>(extent) / new_extent;
    for (int i = wanted.begin; i < wanted.end; ++i) show(i, i * step);
    return;
  }
  const double step = static_cast<double>(extent) / new_extent;
  double position = step * 0.5;
  for (int i = 0; i < wanted.end; ++i, position += step) {
    if (i >= wanted.begin) show(i, position);
  }
}

Span nearest_span(int extent, int new_extent, bool on_tensor, Span wanted) {
  Span hull;
  walk_nearest(extent, new_extent, on_tensor, wanted,
               [&](int i, int source) { hull = {i == 0 ? source : hull.begin, source + 1}; });
  return hull;
}

Rect nearest_needs(const Instruction& step, Size input, Rect wanted) {
  return {nearest_span(input.height, step.integer(0), step.integer(2), wanted.rows),
          nearest_span(input.width, step.integer(1), step.integer(2), wanted.columns)};
}

void gather(const uint8_t* from, const ptrdiff_t* offsets, int count, uint8_t* __restrict to) {
#pragma GCC unroll 8
  for (int x = 0; x < count; ++x) to[x] = from[offsets[x]];
}

Image run_nearest(const Instruction& step, Size input, const Image& from, Rect wanted,
                  Scratch& scratch) {
  const Image to = scratch.image(from.channels, wanted);
  const int width = to.width();
  const bool on_tensor = step.integer(2);
  auto* columns = scratch.take<ptrdiff_t>(width);
  walk_nearest(input.width, step.integer(1), on_tensor, wanted.columns, [&](int x, int source) {
    columns[x] = (source - from.area.columns.begin) * from.column_stride;
  });
  // Masks have long runs of equal rows, and enlarging repeats rows in any image.
  const bool can_compare = from.column_stride == 1;
  walk_nearest(input.height, step.integer(0), on_tensor, wanted.rows,
               [&, last = -1](int y, int source) mutable {
                 const int row = source - from.area.rows.begin;
                 for (int c = 0; c < to.channels; ++c) {
                   const uint8_t* in = from.row(c, row);
                   uint8_t* out = to.row(c, y);
                   if (row == last ||
                       (y && can_compare && !std::memcmp(in, from.row(c, last), from.width()))) {
                     std::memcpy(out, to.row(c, y - 1), width);
                   } else {
                     gather(in, columns, width, out);
                   }
                 }
                 last = row;
               });
  return to;
}

Image run_permute(const Instruction& step, Size, const Image& image, Rect wanted,
                  Scratch& scratch) {
  Image from = planar(image, scratch);
  // OpenCV's order needs no copy.
  if (from.channels == kMaxChannels && step.integer(0) == 2 && step.integer(1) == 1 &&
      step.integer(2) == 0) {
    from.data = from.row(2, 0);
    from.plane_stride = -from.plane_stride;
    return from;
  }
  const Image to = scratch.image(kMaxChannels, wanted);
  for (int c = 0; c < to.channels; ++c) {
    const int source = step.integer(c);
    if (source < 0 || source >= from.channels) throw std::invalid_argument("no such channel");
    for (int y = 0; y < to.height(); ++y) copy_row(to.row(c, y), from.row(source, y), to.width());
  }
  return to;
}

}  // namespace

const Primitive kWindow{window_size, window_needs, run_window};
const Primitive kFlip{same_size, flip_needs, run_flip};
const Primitive kTranspose{transposed_size, transpose_needs, run_transpose};
const Primitive kFill{same_size, same_part, run_fill};
const Primitive kPaint{same_size, same_part, unchanged};
const Primitive kNearest{size_in_arguments, nearest_needs, run_nearest};
const Primitive kPermute{same_size, same_part, run_permute};

}  // namespace stoker
