#include "output.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace stoker {
namespace {

bool formula_holds(const FloatLevels& levels) {
  for (int level = 0; level < kLevels; ++level) {
    float value = level;
    value = std::fma(value, levels.scale_high, value * levels.scale_low) - levels.shift;
    value = std::fma(value, levels.gain_high, value * levels.gain_low);
    if (std::bit_cast<uint32_t>(value) != std::bit_cast<uint32_t>(levels.table[level]))
      return false;
  }
  return true;
}

FloatLevels fit(std::span<const float> table, const Formula& formula) {
  FloatLevels levels;
  std::ranges::copy(table, levels.table.begin());
  const double gain = 1 / formula.divisor;
  levels.scale_high = formula.scale;
  levels.scale_low = formula.scale - levels.scale_high;
  levels.shift = formula.shift;
  levels.gain_high = gain;
  levels.gain_low = gain - levels.gain_high;
  levels.has_formula = formula_holds(levels);
  return levels;
}

template <typename T, typename Convert>
void scatter(const Image& image, int channel, T* to, int stride, Convert convert) {
  const int width = image.width();
  const ptrdiff_t step = image.column_stride;
  for (int y = 0; y < image.height(); ++y) {
    const uint8_t* in = image.row(channel, y);
    for (int x = 0; x < width; ++x, to += stride) *to = convert(in[x * step]);
  }
}

}  // namespace

Output::Output(int channels, bool interleaved, std::span<const uint8_t> table)
    : channels_(channels),
      interleaved_(interleaved && channels > 1),
      byte_table_(table.begin(), table.end()) {
  if (channels < 1 || (!table.empty() && std::ssize(table) != channels * kLevels)) {
    throw std::invalid_argument("a table needs 256 entries for each channel");
  }
}

Output::Output(bool interleaved, std::span<const float> table, std::span<const Formula> formulas)
    : Output(static_cast<int>(formulas.size()), interleaved, {}) {
  if (table.size() != formulas.size() * kLevels) {
    throw std::invalid_argument("a table needs 256 entries for each formula");
  }
  for (int c = 0; c < channels_; ++c) {
    float_levels_.push_back(fit(table.subspan(c * kLevels, kLevels), formulas[c]));
  }
}

size_t Output::bytes(Size size) const {
  const size_t item = float_levels_.empty() ? 1 : sizeof(float);
  return item * channels_ * size.height * size.width;
}

void Output::write(Image image, uint8_t* to, bool bypass_cache, Scratch& scratch) const {
  if (std::abs(image.column_stride) != 1 && !interleaved_) image = planar(image, scratch);
  if (image.channels == 1) image = image.repeated(channels_);
  if (image.channels != channels_) throw std::invalid_argument("wrong number of channels");
  const size_t plane = interleaved_ ? 1 : static_cast<size_t>(image.height()) * image.width();
  for (int c = 0; c < channels_; ++c) {
    if (float_levels_.empty()) {
      write_bytes(image, c, to + c * plane);
      continue;
    }
    const FloatLevels& levels = float_levels_[c];
    float* floats = reinterpret_cast<float*>(to) + c * plane;
    if (interleaved_) {
      scatter(image, c, floats, channels_, [&](uint8_t level) { return levels.table[level]; });
    } else {
      kernels().to_float(image, c, levels, floats, bypass_cache);
    }
  }
}

void Output::paint(Size size, Rect box, const double* values, uint8_t* to) const {
  if (float_levels_.empty() || !box.rows.within(size.height) || !box.columns.within(size.width)) {
    throw std::invalid_argument("the box is not inside a float image");
  }
  const size_t plane = interleaved_ ? 1 : static_cast<size_t>(size.height) * size.width;
  const size_t step = interleaved_ ? channels_ : 1;
  for (int c = 0; c < channels_; ++c) {
    const float value = values[c];
    for (int y = box.rows.begin; y < box.rows.end; ++y) {
      float* row = reinterpret_cast<float*>(to) + c * plane + y * step * size.width;
      for (int x = box.columns.begin; x < box.columns.end; ++x) row[x * step] = value;
    }
  }
}

void Output::write_bytes(const Image& image, int channel, uint8_t* to) const {
  const int stride = interleaved_ ? channels_ : 1, width = image.width();
  if (!byte_table_.empty()) {
    const uint8_t* table = &byte_table_[channel * kLevels];
    return scatter(image, channel, to, stride, [=](uint8_t level) { return table[level]; });
  }
  if (interleaved_) return scatter(image, channel, to, stride, [](uint8_t level) { return level; });
  for (int y = 0; y < image.height(); ++y, to += width) {
    if (image.column_stride == 1) {
      std::memcpy(to, image.row(channel, y), width);
    } else {
      kernels().mirror(image.row(channel, y), width, to);
    }
  }
}

}  // namespace stoker
