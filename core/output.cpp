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

bool is_packed(const Image& image) {
  return image.plane_stride == 1 && image.column_stride == kMaxChannels &&
         image.channels == kMaxChannels;
}

// All three channels in one pass, so that each line of the output is written once.
template <typename T, typename Convert>
void interleave(const Image& image, T* __restrict to, Convert convert) {
  const ptrdiff_t step = image.column_stride;
  for (int y = 0; y < image.height(); ++y) {
    const uint8_t *red = image.row(0, y), *green = image.row(1, y), *blue = image.row(2, y);
    for (ptrdiff_t x = 0, left = image.width(); left > 0; --left, x += step, to += kMaxChannels) {
      to[0] = convert(0, red[x]);
      to[1] = convert(1, green[x]);
      to[2] = convert(2, blue[x]);
    }
  }
}

// Columns must be adjacent.
template <int kChannels, typename T>
void join_row(const T* from, ptrdiff_t plane_stride, ptrdiff_t count, T* __restrict to) {
  for (ptrdiff_t x = 0; x < count; ++x) {
    for (int c = 0; c < kChannels; ++c) to[kChannels * x + c] = from[c * plane_stride + x];
  }
}

// For the two bytes of a 16-bit value, and for colours with alpha.
template <int kChannels>
void join_planes(const Image& image, uint8_t* to) {
  for (int y = 0; y < image.height(); ++y, to += ptrdiff_t{kChannels} * image.width()) {
    join_row<kChannels>(image.row(0, y), image.plane_stride, image.width(), to);
  }
}

// The vector kernel works on planes, so a band of rows that stays in the cache goes through that.
void join_floats(const Image& image, const FloatLevels* levels, float* to, Scratch& scratch) {
  constexpr int kBandPixels = 1536;
  const int rows = std::max(kBandPixels / image.width(), 1);
  const ptrdiff_t plane = static_cast<ptrdiff_t>(rows) * image.width();
  float* planes = scratch.take<float>(kMaxChannels * plane);
  const auto [all, columns] = image.area;
  for (int top = all.begin; top < all.end; top += rows, to += kMaxChannels * plane) {
    const Image band = image.part({{top, std::min(top + rows, all.end)}, columns});
    for (int c = 0; c < kMaxChannels; ++c) {
      kernels().to_float(band, c, levels[c], planes + c * plane, false);
    }
    join_row<kMaxChannels>(planes, plane, band.height() * band.width(), to);
  }
}

template <typename Integer>
void widen(const Image& image, uint8_t* bytes) {
  const ptrdiff_t width = image.width();
  Integer* __restrict to = reinterpret_cast<Integer*>(bytes);
  for (int y = 0; y < image.height(); ++y, to += width) {
    const uint8_t *low = image.row(0, y), *high = image.row(image.channels - 1, y);
    if (image.channels == 1) {
      std::copy_n(low, width, to);
    } else {
      for (ptrdiff_t x = 0; x < width; ++x) to[x] = low[x] | high[x] << 8;
    }
  }
}

}  // namespace

Output::Output(int channels, bool interleaved, std::span<const uint8_t> table)
    : channels_(channels),
      interleaved_(interleaved && channels > 1),
      byte_table_(table.begin(), table.end()) {
  if (interleaved_ && channels != kMaxChannels && (channels > 4 || !table.empty())) {
    throw std::invalid_argument("these channels cannot be interleaved");
  }
  if (channels < 1 || (!table.empty() && std::ssize(table) != channels * kLevels)) {
    throw std::invalid_argument("a table needs 256 entries for each channel");
  }
}

Output::Output(bool interleaved, std::span<const float> table, std::span<const Formula> formulas)
    : Output(static_cast<int>(formulas.size()), interleaved, {}) {
  if (interleaved_ && channels_ != kMaxChannels) {
    throw std::invalid_argument("only three channels of floats can be interleaved");
  }
  if (table.size() != formulas.size() * kLevels) {
    throw std::invalid_argument("a table needs 256 entries for each formula");
  }
  for (int c = 0; c < channels_; ++c) {
    float_levels_.push_back(fit(table.subspan(c * kLevels, kLevels), formulas[c]));
  }
}

Output::Output(int integer_bytes) : Output(1, false, {}) {
  if (integer_bytes != 2 && integer_bytes != 4 && integer_bytes != 8) {
    throw std::invalid_argument("an integer has 2, 4 or 8 bytes");
  }
  integer_bytes_ = integer_bytes;
}

size_t Output::bytes(Size size) const {
  const size_t item = float_levels_.empty() ? integer_bytes_ : sizeof(float);
  return item * channels_ * size.height * size.width;
}

void Output::write(Image image, uint8_t* to, bool bypass_cache, Scratch& scratch) const {
  if (integer_bytes_ > 1) {
    constexpr std::array by_bytes{widen<uint16_t>, widen<uint32_t>, widen<uint64_t>};
    return by_bytes[integer_bytes_ / 4](planar(image, scratch), to);
  }
  const bool joins = interleaved_ && float_levels_.empty() && byte_table_.empty();
  if (joins ? image.column_stride != 1 && !is_packed(image)
            : std::abs(image.column_stride) != 1 && !interleaved_) {
    image = planar(image, scratch);
  }
  if (image.channels == 1) image = image.repeated(channels_);
  if (image.channels != channels_) throw std::invalid_argument("wrong number of channels");
  if (interleaved_) return write_interleaved(image, to, scratch);
  const size_t plane = static_cast<size_t>(image.height()) * image.width();
  for (int c = 0; c < channels_; ++c) {
    if (float_levels_.empty()) {
      write_bytes(image, c, to + c * plane);
    } else {
      float* floats = reinterpret_cast<float*>(to) + c * plane;
      kernels().to_float(image, c, float_levels_[c], floats, bypass_cache);
    }
  }
}

bool Output::write_fused(const VerticalPass& pass, bool mirrored, uint8_t* to, bool bypass_cache,
                         Scratch& scratch) const {
  const auto kernel = kernels().resample_down_to_float;
  return kernel && !interleaved_ && std::ssize(float_levels_) == pass.from.channels &&
         kernel(pass.from, pass.taps, mirrored, float_levels_.data(), reinterpret_cast<float*>(to),
                bypass_cache, scratch);
}

void Output::write_interleaved(const Image& image, uint8_t* to, Scratch& scratch) const {
  if (channels_ == 2) return join_planes<2>(image, to);
  if (channels_ == 4) return join_planes<4>(image, to);
  const FloatLevels* levels = float_levels_.data();
  if (!float_levels_.empty() && std::abs(image.column_stride) == 1) {
    join_floats(image, levels, reinterpret_cast<float*>(to), scratch);
  } else if (!float_levels_.empty()) {
    interleave(image, reinterpret_cast<float*>(to),
               [=](int c, uint8_t level) { return levels[c].table[level]; });
  } else if (const uint8_t* table = byte_table_.data(); !byte_table_.empty()) {
    interleave(image, to, [=](int c, uint8_t level) { return table[c * kLevels + level]; });
  } else {
    const size_t bytes = size_t{kMaxChannels} * image.width();
    for (int y = 0; y < image.height(); ++y, to += bytes) {
      if (is_packed(image)) {
        std::memcpy(to, image.row(0, y), bytes);
      } else {
        kernels().join_rgb(image.row(0, y), image.plane_stride, image.width(), to);
      }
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
  const int width = image.width();
  for (int y = 0; y < image.height(); ++y, to += width) {
    if (!byte_table_.empty()) {
      const uint8_t *in = image.row(channel, y), *table = &byte_table_[channel * kLevels];
      const ptrdiff_t step = image.column_stride;
      for (int x = 0; x < width; ++x) to[x] = table[in[x * step]];
    } else if (image.column_stride == 1) {
      std::memcpy(to, image.row(channel, y), width);
    } else {
      kernels().mirror(image.row(channel, y), width, to);
    }
  }
}

}  // namespace stoker
