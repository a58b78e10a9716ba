// Pillow's affine transform. Its nearest-neighbour form has two kinds of rounding of its own.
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

// Calls visit(x, y, column, row) for each output pixel, with the input pixel that it shows.
template <typename Visit>
void walk_scaled(Line across, Line down, Size size, Scratch& scratch, Visit visit) {
  const auto floor = [](double at) {
    return static_cast<int>(std::clamp(std::floor(at), -1., 1e9));
  };
  int* columns = scratch.take<int>(size.width);
  double position = across.offset + across.per_x * 0.5;
  for (int x = 0; x < size.width; ++x, position += across.per_x) columns[x] = floor(position);
  position = down.offset + down.per_y * 0.5;
  for (int y = 0; y < size.height; ++y, position += down.per_y) {
    for (int x = 0, row = floor(position); x < size.width; ++x) visit(x, y, columns[x], row);
  }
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

void warp_nearest(const Image& from, Line across, Line down, const Image& to, Scratch& scratch) {
  const Size size{to.height(), to.width()};
  const auto visit = [from, to, height = from.height(), width = from.width()](int x, int y,
                                                                              int column, int row) {
    if (column < 0 || column >= width || row < 0 || row >= height) return;
    for (int c = 0; c < to.channels; ++c) to.row(c, y)[x] = from.row(c, row)[column];
  };
  if (across.per_y == 0 && down.per_x == 0) return walk_scaled(across, down, size, scratch, visit);
  const FixedLine columns(across, size), rows(down, size);
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) visit(x, y, columns.at(x, y), rows.at(x, y));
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
  const Image to = scratch.image(image.channels, Rect::of(size_in_arguments(step, {})));
  for (int c = 0; c < to.channels; ++c)
    std::memset(to.row(c, 0), step.integer(10 + c), to.plane_stride);
  if (order == 0) {
    // Pillow multiplies only by powers of two here, so fusing changes nothing.
    warp_nearest(from, across, down, to, scratch);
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
