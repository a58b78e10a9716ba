// Resizing by convolution, as Pillow does it: in two passes, rounding to 8 bits after each. For
// uint8 tensors torch does the same with coarser weights.
#include "resample.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "loops.h"

namespace stoker {
namespace {

using loops::multiply_add;
using std::numbers::pi;

double sinc(double x) { return x == 0 ? 1 : std::sin(x * pi) / (x * pi); }

double square(double x) { return x * x; }

double reach_of(Filter filter) {
  constexpr std::array kReach{0.5, 1.0, 1.0, 2.0, 3.0, 2.5, 4.5};
  return kReach.at(static_cast<size_t>(filter));
}

// The order of the operations is part of the result: do not simplify.
template <bool kFused>
STOKER_LOOP double response(Filter filter, double x) {
  const double d = std::abs(x);
  switch (filter) {
    case Filter::kBox:
      return x > -0.5 && x <= 0.5;
    case Filter::kBilinear:
      return d < 1 ? 1 - d : 0;
    case Filter::kHamming:
      if (d == 0) return 1;
      return d < 1 ? sinc(d) * multiply_add<double>(kFused, 0.46f, std::cos(d * pi), 0.54f) : 0;
    case Filter::kBicubic:
      if (d < 1) return multiply_add(kFused, multiply_add(kFused, 1.5, d, -2.5) * d, d, 1.0);
      return d < 2 ? multiply_add(kFused, multiply_add(kFused, d - 5, d, 8.0), d, -4.0) * -0.5 : 0;
    case Filter::kLanczos:
      return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
    // Costella's two "magic kernel sharp" filters.
    case Filter::kMks2013:
      if (d < 0.5) return multiply_add(kFused, -1.75, d * d, 17.0 / 16);
      if (d < 1.5) return (1 - d) * (1.75 - d);
      return d < 2.5 ? -0.125 * square(d - 2.5) : 0;
    case Filter::kMks2021:
      if (d < 0.5) return multiply_add(kFused, -239.0 / 144, d * d, 577.0 / 576);
      if (d < 1.5) return 35.0 / 36 * (d - 1) * (d - 239.0 / 140);
      if (d < 2.5) return 1.0 / 6 * (d - 2) * (65.0 / 24 - d);
      if (d < 3.5) return 1.0 / 36 * (d - 3) * (d - 3.75);
      return d < 4.5 ? -1.0 / 288 * square(d - 4.5) : 0;
  }
  return 0;
}

// The resizing of one axis.
class Axis {
 public:
  // The part from `begin` to `end` is resized, or all of the axis if `end` is 0.
  Axis(int extent, int new_extent, float begin, float end, const Instruction& step)
      : begin_(begin),
        end_(end ? end : extent),
        extent_(extent),
        new_extent_(new_extent),
        is_torchs_(step.integer(4)),
        is_fused_(step.integer(5)),
        filter_(static_cast<Filter>(step.integer(2))),
        scale_(static_cast<double>(end_ - begin_) / new_extent),
        stretch_(std::max(scale_, 1.0)),
        reach_(reach_of(filter_) * stretch_) {}

  bool changes() const { return extent_ != new_extent_ || begin_ != 0 || end_ != extent_; }

  Span needs(Span wanted) const {
    if (!changes()) return wanted;
    return {inputs(centre(wanted.begin)).begin, inputs(centre(wanted.end - 1)).end};
  }

  // Positions count from the start of needs(wanted).
  Taps taps(Span wanted, Scratch& scratch) const {
    const Exact exact = weigh(wanted, scratch);
    int bits = kWeightBits;
    if (is_torchs_) {
      const bool is_whole = wanted.length() == new_extent_;
      bits = bits_that_fit_16(is_whole ? exact.weights : weigh({0, new_extent_}, scratch).weights);
    }
    int32_t* weights = scratch.take<int32_t>(exact.weights.size());
    std::ranges::transform(exact.weights, weights, [bits](double weight) {
      const int32_t rounded = weight * (1 << bits) + std::copysign(0.5, weight);
      return rounded << (kWeightBits - bits);
    });
    return {wanted.length(), exact.width, exact.first, weights};
  }

 private:
  // Taps whose weights have yet to be rounded.
  struct Exact {
    int width;
    const int* first;
    std::span<const double> weights;
  };

  // torch keeps as many fractional bits as leave the largest weight within an int16.
  static int bits_that_fit_16(std::span<const double> weights) {
    const double largest = std::ranges::max(weights);
    int bits = 0;
    while (bits < kWeightBits && largest * (1 << (bits + 1)) + 0.5 < 1 << 15) ++bits;
    return bits;
  }

  double centre(int output) const {
    const double middle = output + 0.5;
    return begin_ ? multiply_add<double>(is_fused_, middle, scale_, begin_) : middle * scale_;
  }

  Span inputs(double middle) const {
    return {std::max(static_cast<int>(middle - reach_ + 0.5), 0),
            std::min(static_cast<int>(middle + reach_ + 0.5), extent_)};
  }

  // The loops are vectorised only where the compiler knows the filter.
  Exact weigh(Span wanted, Scratch& scratch) const {
    const auto with = [&](auto filter) { return weigh(wanted, filter, scratch); };
    if (filter_ == Filter::kBilinear) {
      return with([](double x) { return response<false>(Filter::kBilinear, x); });
    }
    if (is_fused_) return with([this](double x) { return response<true>(filter_, x); });
    return with([this](double x) { return response<false>(filter_, x); });
  }

  // The inner loops run along the outputs, of which there are many, and not along their few taps.
  template <typename Response>
  Exact weigh(Span wanted, Response response_at, Scratch& scratch) const {
    const int count = wanted.length();
    double* __restrict centres = scratch.take<double>(count);
    int* __restrict begins = scratch.take<int>(count);
    int* __restrict ends = scratch.take<int>(count);
    const Axis axis = *this;
    int width = 1;
    for (int i = 0; i < count; ++i) centres[i] = axis.centre(wanted.begin + i);
    for (int i = 0; i < count; ++i) {
      const Span span = axis.inputs(centres[i]);
      begins[i] = span.begin;
      ends[i] = span.end;
      width = std::max(width, span.length());
    }
    const int origin = begins[0], latest = ends[count - 1] - width;
    int* __restrict first = scratch.take<int>(count);
    for (int i = 0; i < count; ++i) first[i] = std::min(begins[i], latest) - origin;

    const size_t size = static_cast<size_t>(count) * width;
    double* const weights = scratch.take<double>(size);
    double* __restrict sums = scratch.take<double>(count);
    std::fill_n(sums, count, 0);
    const double shrink = 1 / stretch_;
    for (int t = 0; t < width; ++t) {
      double* __restrict row = weights + static_cast<size_t>(t) * count;
      for (int i = 0; i < count; ++i) {
        const int input = origin + first[i] + t;
        const double is_inside = (input >= begins[i]) & (input < ends[i]);
        sums[i] += row[i] = is_inside * response_at((input - centres[i] + 0.5) * shrink);
      }
    }
    std::replace(sums, sums + count, 0.0, 1.0);
    for (double* row = weights; row < weights + size; row += count) {
      for (int i = 0; i < count; ++i) row[i] /= sums[i];
    }
    return {width, first, {weights, size}};
  }

  float begin_, end_;
  int extent_, new_extent_;
  bool is_torchs_, is_fused_;
  Filter filter_;
  double scale_, stretch_, reach_;
};

Axis vertical(const Instruction& step, Size input) {
  return Axis(input.height, step.integer(0), step.arguments[7], step.arguments[9], step);
}

Axis horizontal(const Instruction& step, Size input) {
  return Axis(input.width, step.integer(1), step.arguments[6], step.arguments[8], step);
}

Image across(const Axis& axis, const Image& from, Span wanted, Scratch& scratch) {
  if (!axis.changes()) return from;
  const Image to = scratch.image(from.channels, {from.area.rows, wanted});
  kernels().resample_across(planar(from, scratch), axis.taps(wanted, scratch), to, scratch);
  return to;
}

Image down(const Axis& axis, const Image& from, Span wanted, Scratch& scratch) {
  if (!axis.changes()) return from;
  return VerticalPass{planar(from, scratch), axis.taps(wanted, scratch), wanted}.run(scratch);
}

Rect resample_needs(const Instruction& step, Size input, Rect wanted) {
  return {vertical(step, input).needs(wanted.rows), horizontal(step, input).needs(wanted.columns)};
}

Image run_resample(const Instruction& step, Size input, const Image& image, Rect wanted,
                   Scratch& scratch) {
  const Axis rows = vertical(step, input), columns = horizontal(step, input);
  if (step.integer(3)) {
    return across(columns, down(rows, image, wanted.rows, scratch), wanted.columns, scratch);
  }
  return down(rows, across(columns, image, wanted.columns, scratch), wanted.rows, scratch);
}

}  // namespace

Image VerticalPass::run(Scratch& scratch) const {
  const Image to = scratch.image(from.channels, {rows, from.area.columns});
  kernels().resample_down(from, taps, to, scratch);
  return to;
}

std::optional<VerticalPass> start_resample(const Instruction& step, Size input, const Image& image,
                                           Rect wanted, Scratch& scratch) {
  const Axis rows = vertical(step, input);
  if (step.integer(3) || !rows.changes()) return std::nullopt;
  const Image narrowed = across(horizontal(step, input), image, wanted.columns, scratch);
  return VerticalPass{planar(narrowed, scratch), rows.taps(wanted.rows, scratch), wanted.rows};
}

const Primitive kResample{size_in_arguments, resample_needs, run_resample};

}  // namespace stoker
