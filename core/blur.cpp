// Pillow's box blur. Its Gaussian blur is three of those.
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "kernels.h"
#include "loops.h"
#include "primitive.h"

namespace stoker {
namespace {

constexpr int kGaussianPasses = 3;

// The radius of the box whose repetition has this deviation (Gwosdek and others, 2011). Floats and
// doubles are mixed as in Pillow, since the last bit shows in the weights.
float radius_for(float deviation, bool fused) {
  const float variance = deviation * deviation / kGaussianPasses;
  const float length = std::sqrt(12.0 * variance + 1);
  const float whole = std::floor((length - 1.0) / 2), next = whole + 1;
  const float shortfall = loops::multiply_add(fused, -3.f, variance, whole * next);
  return whole + (2 * whole + 1) * shortfall / (6 * (variance - next * next));
}

Box box_of(float radius) {
  if (!(radius >= 0 && radius < kWidestBox)) throw std::range_error("the box is too wide");
  constexpr uint32_t kOne = 1 << kBoxBits;
  const int whole = radius;
  const uint32_t inner = kOne / (2 * radius + 1);
  return {whole, inner, (kOne - (2 * whole + 1) * inner) / 2};
}

// Each row goes through all its passes while it is in the nearest cache.
void blur_across(const Image& image, const Box& box, int passes, Scratch& scratch) {
  const int width = image.width(), margin = box.radius + 1;
  uint8_t* const padded = scratch.take<uint8_t>(width + 2 * margin) + margin;
  const uint8_t** taps = scratch.take<const uint8_t*>(2 * margin + 1);
  for (int t = -margin; t <= margin; ++t) taps[t + margin] = padded + t;
  for (int c = 0; c < image.channels; ++c) {
    for (int y = 0; y < image.height(); ++y) {
      uint8_t* const row = image.row(c, y);
      for (int pass = 0; pass < passes; ++pass) {
        std::memset(padded - margin, row[0], margin);
        std::memcpy(padded, row, width);
        std::memset(padded + width, row[width - 1], margin);
        kernels().box_mean(taps, box, width, row);
      }
    }
  }
}

void blur_down(const Image& from, const Box& box, const Image& to, Scratch& scratch) {
  const int height = from.height(), margin = box.radius + 1;
  const uint8_t** rows = scratch.take<const uint8_t*>(height + 2 * margin);
  for (int c = 0; c < to.channels; ++c) {
    for (int y = -margin; y < height + margin; ++y) {
      rows[y + margin] = from.row(c, std::clamp(y, 0, height - 1));
    }
    for (int y = 0; y < height; ++y) kernels().box_mean(rows + y, box, to.width(), to.row(c, y));
  }
}

Image run_blur(const Instruction& step, Size, const Image& input, Rect wanted, Scratch& scratch) {
  const bool is_gaussian = step.integer(2);
  const int passes = is_gaussian ? kGaussianPasses : 1;
  const auto box = [&](float size) {
    return box_of(is_gaussian ? radius_for(size, step.integer(3)) : size);
  };
  Image image = copy_of(input, scratch), spare = scratch.image(input.channels, input.area);
  blur_across(image, box(step.arguments[0]), passes, scratch);
  for (int pass = 0; pass < passes; ++pass) {
    blur_down(image, box(step.arguments[1]), spare, scratch);
    std::swap(image, spare);
  }
  return image.part(wanted);
}

}  // namespace

const Primitive kBlur{same_size, whole_input, run_blur};

}  // namespace stoker
