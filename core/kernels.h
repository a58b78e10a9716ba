// The inner loops. Each instruction set fills in one table, and all give the same bytes.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "image.h"
#include "jpeg_dct.h"
#include "start_states.h"

namespace stoker {

// Resampling weights have this many fractional bits, as Pillow's do.
constexpr int kWeightBits = 22;

// JFIF's colour matrix, with the 16 fractional bits that libjpeg gives it.
constexpr int kRedByCr = 91881, kGreenByCb = -22554, kGreenByCr = -46802, kBlueByCb = 116130;

// Output i is the weighted sum of `width` inputs from first[i] on. `first` never decreases, and
// first[i] + width never passes the input's end.
struct Taps {
  int count = 0;
  int width = 0;
  const int* first = nullptr;
  // All outputs' first weights, then their second, and so on.
  const int32_t* weights = nullptr;

  int32_t weight(int output, int tap) const { return weights[ptrdiff_t{tap} * count + output]; }
};

// The float that each of a channel's levels becomes.
struct FloatLevels {
  std::array<float, kLevels> table{};
  // When set, (level * scale - shift) * gain reproduces the table bit for bit, each factor being
  // the sum of two floats. That is several times faster than looking up.
  bool has_formula = false;
  float scale_high = 0, scale_low = 0, shift = 0, gain_high = 0, gain_low = 0;
};

enum class Blend {
  kPillow,       // base + factor * (pixel - base)
  kPillowFused,  // the same, fused
  kWeighted,     // pixel * factor + base * (1 - factor), fused
  kTowardsBase,  // pixel + (base - pixel) * (1 - factor), fused
};

struct Summary {
  uint64_t sum = 0, squares = 0;
  uint8_t lowest = kLevels - 1, highest = 0;
};

// For each pixel of a warped row: the input pixel up and left of it, and how far past that it is.
struct Places {
  int32_t* offsets;
  double* right;
  double* below;
};

// A mean over `radius` pixels on either side, and with a smaller weight over the next one.
struct Box {
  int radius;
  uint32_t inner_weight, outer_weight;
};
// The weights' fractional bits, and a bound on the radius that keeps sums within 16 bits.
constexpr int kBoxBits = 24, kWidestBox = 128;

// Values that repeat along a run of floats. Whole pixels and whole vectors both fit.
constexpr size_t kPattern = 24;
using Pattern = std::array<float, kPattern>;

// What a PNG has subtracted from the bytes of a row.
enum RowFilter : uint8_t { kUnfiltered, kSub, kUp, kAverage, kPaeth, kRowFilters };

// Successive rows of a PNG. However few they are, kernels may read kRows of them and a margin after
// the last, and may write kRows of them with a margin on either side of each.
struct Band {
  static constexpr int kRows = 32, kMargin = 192;

  // Each row begins with its RowFilter.
  const uint8_t* from;
  ptrdiff_t from_stride;
  // The finished row above the band lies before the first.
  uint8_t* to;
  ptrdiff_t to_stride;
  // The bytes that are wanted of a row, and those of a pixel: 1 to 4.
  int rows, count, pixel;
};

struct Kernels {
  const char* name;
  // `from` has adjacent columns and slack; `to` is a scratch image.
  void (*resample_across)(const Image& from, const Taps&, const Image& to, Scratch&);
  void (*resample_down)(const Image& from, const Taps&, const Image& to, Scratch&);
  // resample_down and to_float in one, so that the stores drain while the sums are made. It may be
  // null, and returns false with nothing written for arguments that do not suit it.
  bool (*resample_down_to_float)(const Image& from, const Taps&, bool mirrored,
                                 const FloatLevels* channels, float* to, bool bypass_cache,
                                 Scratch&) = nullptr;
  void (*split_rgb)(const uint8_t* rgb, int count, uint8_t* red, ptrdiff_t plane_stride);
  void (*split_rgbx)(const uint8_t* rgbx, int count, uint8_t* red, ptrdiff_t plane_stride);
  void (*join_rgb)(const uint8_t* red, ptrdiff_t plane_stride, int count, uint8_t* rgb);
  // Copies the bytes before the first `stop` and returns their number. May write all `count`.
  size_t (*copy_until)(const uint8_t* from, size_t count, uint8_t stop, uint8_t* to);
  // Dequantises, writes 8 rows of 16 samples for each pair, and zeroes the pairs. False, with
  // nothing to rely on, if a value is out of the bounds in jpeg_dct.h.
  bool (*inverse_dct)(jpeg::BlockPair* pairs, int count, const jpeg::BlockPair& steps, uint8_t* to,
                      ptrdiff_t row_stride);
  // Two pixels for each sample: three parts of it to one of its neighbour, after three parts of
  // `near` to one of `far`. Reads one sample either side of whole runs of 16.
  void (*double_width)(const uint8_t* near, const uint8_t* far, int count, int left_bias,
                       int right_bias, uint8_t* to);
  // JPEG's colour conversion. May read and write up to the next multiple of 32.
  void (*ycc_to_rgb)(const uint8_t* luma, const uint8_t* cb, const uint8_t* cr, int count,
                     uint8_t* red, uint8_t* green, uint8_t* blue);
  void (*unfilter)(const Band&);
  // Reads backwards from `last`.
  void (*mirror)(const uint8_t* last, int count, uint8_t* to);
  // May read and write up to the next multiple of 32.
  void (*look_up)(const uint8_t* from, int count, const uint8_t* table, uint8_t* to);
  void (*luma)(const uint8_t* red, ptrdiff_t plane_stride, int count, bool on_tensor, uint8_t* to);
  void (*blend)(const uint8_t* pixels, const uint8_t* base, int count, double factor, Blend,
                uint8_t* to);
  void (*smooth)(const uint8_t* row, ptrdiff_t row_stride, int count, uint8_t* to);
  // `taps` has the 2 * radius + 3 rows that the box covers.
  void (*box_mean)(const uint8_t* const* taps, Box, int count, uint8_t* to);
  void (*shift_hue)(const uint8_t* red, ptrdiff_t plane_stride, int count, double turn,
                    bool on_tensor, uint8_t* to, ptrdiff_t to_plane_stride);
  void (*summarise)(const uint8_t* row, int count, Summary&);
  // `line` is, for the column and then the row: its change per pixel, and two terms to add.
  void (*find_places)(const double* line, Span span, int row_stride, bool fused, const Places&);
  // `plane` has a margin of two pixels; `words` has room for four words a pixel.
  void (*interpolate)(const uint8_t* plane, ptrdiff_t row_stride, const Places&, int count,
                      bool cubic, bool fused, uint32_t* words, uint8_t* to);
  // One channel of an image whose column stride is 1 or -1. `bypass_cache` is a hint. With it,
  // other threads see the floats once this one has taken a lock, as it does to say that it is done.
  void (*to_float)(const Image& from, int channel, const FloatLevels&, float* to,
                   bool bypass_cache);
  // (value - shift) / divisor. `to` may be `from`.
  void (*normalize)(const float* from, size_t count, Pattern shifts, Pattern divisors, float* to);
  // The first `count` outputs of MT19937 for each seed, one row a seed.
  void (*twister)(const uint32_t* seeds, size_t seed_count, size_t count, uint32_t* words);
  // The start states for a block of seeds. See StartStates.
  void (*seed_twisters)(const uint32_t* seeds, const KeyTail* key_tail, TwisterWords* states);
};

const Kernels& portable_kernels();
// Null where the processor lacks AVX2 or FMA.
const Kernels* avx2_kernels();
// Null except on arm64.
const Kernels* neon_kernels();

// The table in use: the fastest, unless use_kernels() chose another.
const Kernels& kernels();
std::vector<std::string> available_kernels();
void use_kernels(const std::string& name);

}  // namespace stoker
