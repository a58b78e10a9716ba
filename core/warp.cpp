// Pillow's affine transform. Its nearest-neighbour form has three kinds of rounding of its own.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "kernels.h"
#include "loops.h"
#include "primitive.h"

namespace stoker {
namespace {

// Gives one input coordinate from an output position.
struct Line {
  double per_x, per_y, offset;
  double at(double x, double y, bool fused = false) const {
    return loops::multiply_add(fused, per_x, x, per_y * y) + offset;
  }
};

int floor_of(double at) { return at < 0 ? -1 : static_cast<int>(std::min(at, 1e9)); }

// The input pixels that a span of outputs shows, along an axis that is only scaled and shifted.
const int* scale_axis(double step, double offset, Span span, bool adds_up, Scratch& scratch) {
  int* shown = scratch.take<int>(span.length());
  double sum = offset + step * 0.5;
  for (int i = 0; i < span.end; ++i, sum += step) {
    if (i >= span.begin)
      shown[i - span.begin] = floor_of(adds_up ? sum : step * (i + 0.5) + offset);
  }
  return shown;
}

// A line in 16.16 fixed point.
struct FixedLine {
  FixedLine(Line line, Size size)
      : per_x(fix(line.per_x)),
        per_y(fix(line.per_y)),
        offset(fix(line.offset + line.per_x * 0.5 + line.per_y * 0.5)) {
    for (int x : {0, size.width}) {
      for (int y : {0, size.height}) {
        if (!(std::abs(line.at(x, y)) < 32000)) throw std::range_error("beyond fixed point");
      }
    }
  }
  static int64_t fix(double value) {
    return std::floor(std::clamp(value, -1e6, 1e6) * 65536 + 0.5);
  }
  int at(int x, int y) const { return (offset + per_y * y + per_x * x) >> 16; }
  int64_t per_x, per_y, offset;
};

// Calls locate(x, y) for the column and the row that each pixel of `to` shows.
template <typename Locate>
void pick(const Image& from, const Image& to, Locate locate) {
  const unsigned height = from.height(), width = from.width();
  const ptrdiff_t stride = from.row_stride;
  for (int c = 0; c < to.channels; ++c) {
    const uint8_t* in = from.row(c, 0);
    for (int y = 0; y < to.height(); ++y) {
      uint8_t* __restrict out = to.row(c, y);
      for (int x = 0, count = to.width(); x < count; ++x) {
        const std::array<int, 2> at = locate(x, y);
        const unsigned column = at[0], row = at[1];
        if (column < width && row < height) out[x] = in[row * stride + column];
      }
    }
  }
}

// Makes only the area of `to`, which is a part of `size`.
void warp_nearest(const Image& from, Line across, Line down, Size size, bool fused, const Image& to,
                  Scratch& scratch) {
  // For 16-bit values Pillow takes no short cuts, and works out each position in doubles.
  const bool is_deep = from.channels == 2;
  const int left = to.area.columns.begin, top = to.area.rows.begin;
  if (across.per_y == 0 && down.per_x == 0) {
    const int* columns =
        scale_axis(across.per_x, across.offset, to.area.columns, !is_deep, scratch);
    const int* rows = scale_axis(down.per_y, down.offset, to.area.rows, !is_deep, scratch);
    pick(from, to, [=](int x, int y) { return std::array{columns[x], rows[y]}; });
  } else if (is_deep) {
    pick(from, to, [=](int x, int y) {
      const double right = left + x + 0.5, below = top + y + 0.5;
      return std::array{floor_of(across.at(right, below, fused)),
                        floor_of(down.at(right, below, fused))};
    });
  } else {
    const FixedLine columns(across, size), rows(down, size);
    pick(from, to, [=](int x, int y) {
      return std::array{columns.at(left + x, top + y), rows.at(left + x, top + y)};
    });
  }
}

// The image with its edges repeated twice over, so that interpolating needs no clamping.
Image with_margin(const Image& from, Scratch& scratch) {
  const int height = from.height(), width = from.width();
  const Image to = scratch.image(from.channels, {{-2, height + 2}, {-2, width + 2}});
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height(); ++y) {
      const uint8_t* in = from.row(c, std::clamp(y - 2, 0, height - 1));
      uint8_t* out = to.row(c, y);
      out[0] = out[1] = in[0];
      std::memcpy(out + 2, in, width);
      out[width + 2] = out[width + 3] = in[width - 1];
    }
  }
  return to.part(from.area);
}

template <bool kFused>
void warp_smoothly(const Image& image, Line across, Line down, bool cubic, const Image& to,
                   Scratch& scratch) {
  const Image from = with_margin(image, scratch);
  if (from.plane_stride > INT32_MAX) throw std::range_error("beyond 32-bit offsets");
  const int width = to.width();
  const Places places{scratch.take<int32_t>(width), scratch.take<double>(width),
                      scratch.take<double>(width)};
  uint32_t* neighbours = scratch.take<uint32_t>(4 * static_cast<size_t>(width));
  for (int y = 0; y < to.height(); ++y) {
    const auto is_inside = [&](int x) {
      const double column = across.at(x + 0.5, y + 0.5, kFused);
      const double row = down.at(x + 0.5, y + 0.5, kFused);
      return column >= 0 && column < from.width() && row >= 0 && row < from.height();
    };
    // Both coordinates are monotonic along a row, so what is inside is one span.
    Span span{0, width};
    while (span.length() && !is_inside(span.begin)) ++span.begin;
    while (span.length() && !is_inside(span.end - 1)) --span.end;
    const double line[] = {across.per_x, across.per_y * (y + 0.5), across.offset,
                           down.per_x,   down.per_y * (y + 0.5),   down.offset};
    kernels().find_places(line, span, from.row_stride, kFused, places);
    for (int c = 0; c < to.channels; ++c) {
      kernels().interpolate(from.row(c, 0), from.row_stride, places, span.length(), cubic, kFused,
                            neighbours, to.row(c, y) + span.begin);
    }
  }
}

Image run_warp(const Instruction& step, Size, const Image& image, Rect wanted, Scratch& scratch) {
  const auto& a = step.arguments;
  const Line across{a[2], a[3], a[4]}, down{a[5], a[6], a[7]};
  const int order = step.integer(8);
  const Image from = planar(image, scratch);
  const Size size = size_in_arguments(step, {});
  const Image to = scratch.image(image.channels, order ? Rect::of(size) : wanted);
  for (int c = 0; c < to.channels; ++c)
    std::memset(to.row(c, 0), step.integer(10 + c), to.plane_stride);
  if (order == 0) {
    warp_nearest(from, across, down, size, step.integer(9), to, scratch);
  } else if (step.integer(9)) {
    warp_smoothly<true>(from, across, down, order == 3, to, scratch);
  } else {
    warp_smoothly<false>(from, across, down, order == 3, to, scratch);
  }
  return to.part(wanted);
}

}  // namespace

const Primitive kWarp{size_in_arguments, whole_input, run_warp};

}  // namespace stoker
