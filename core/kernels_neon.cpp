// The table of NEON kernels, and those that convert pixels.
#include "kernels.h"

#ifndef __aarch64__

const stoker::Kernels* stoker::neon_kernels() { return nullptr; }

#else

#include "neon.h"
#include "simd.h"

namespace stoker {
namespace neon {
namespace {

void split_rgbx(const uint8_t* rgbx, int count, uint8_t* red, ptrdiff_t plane_stride) {
  if (count <= kVectorBytes) return portable_kernels().split_rgbx(rgbx, count, red, plane_stride);
  // The last pixel's fourth byte may lie outside the user's array.
  const ptrdiff_t last = count - 1;
  for (int c = 0; c < 3; ++c) red[c * plane_stride + last] = rgbx[4 * last + c];
  for_each_run(last, [=](ptrdiff_t x) {
    const uint8x16x4_t planes = vld4q_u8(rgbx + 4 * x);
    for (int c = 0; c < 3; ++c) vst1q_u8(red + c * plane_stride + x, planes.val[c]);
  });
}

// One instruction looks up a quarter of the table, and gives zero for an index past that.
void look_up(const uint8_t* from, int count, const uint8_t* table, uint8_t* to) {
  constexpr int kQuarter = kLevels / 4;
  const uint8x16x4_t first = vld1q_u8_x4(table), second = vld1q_u8_x4(table + kQuarter);
  const uint8x16x4_t third = vld1q_u8_x4(table + 2 * kQuarter);
  const uint8x16x4_t fourth = vld1q_u8_x4(table + 3 * kQuarter);
  for (ptrdiff_t x = 0; x < count; x += kVectorBytes) {
    const uint8x16_t levels = vld1q_u8(from + x);
    vst1q_u8(to + x, vqtbl4q_u8(first, levels) | vqtbl4q_u8(second, levels ^ vdupq_n_u8(kQuarter)) |
                         vqtbl4q_u8(third, levels ^ vdupq_n_u8(2 * kQuarter)) |
                         vqtbl4q_u8(fourth, levels ^ vdupq_n_u8(3 * kQuarter)));
  }
}

void to_float(const Image& from, int channel, const FloatLevels& levels, float* to,
              bool bypass_cache) {
  const bool one_run = from.row_stride == from.width() * from.column_stride;
  const int height = one_run ? 1 : from.height();
  const ptrdiff_t width = static_cast<ptrdiff_t>(from.width()) * (one_run ? from.height() : 1);
  if (!levels.has_formula || width < FloatFormula::kShortest) {
    return portable_kernels().to_float(from, channel, levels, to, bypass_cache);
  }
  const FloatFormula formula(from.column_stride < 0);
  for (int y = 0; y < height; ++y, to += width)
    formula.convert(from.row(channel, y), width, levels, to);
}

// Compilers already turn the portable loops that are not replaced here into good NEON.
Kernels make_table() {
  Kernels table = portable_kernels();
  table.name = "neon";
  table.resample_across = resample_across;
  table.resample_down = resample_down;
  table.resample_down_to_float = resample_down_to_float;
  table.split_rgbx = split_rgbx;
  table.copy_until = copy_until;
  table.inverse_dct = inverse_dct;
  table.double_width = double_width;
  table.ycc_to_rgb = ycc_to_rgb;
  table.unfilter = simd::unfilter;
  table.look_up = look_up;
  table.luma = luma;
  table.blend = blend;
  table.smooth = smooth;
  table.box_mean = box_mean;
  table.interpolate = interpolate;
  table.to_float = to_float;
  return table;
}

}  // namespace
}  // namespace neon

const Kernels* neon_kernels() {
  static const Kernels table = neon::make_table();
  return &table;
}

}  // namespace stoker

#endif
