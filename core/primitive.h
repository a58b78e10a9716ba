// The steps that a sample's program is made of.
#pragma once

#include <array>
#include <span>

#include "image.h"

namespace stoker {

// Each line gives the arguments in order, and those left out are 0. `fused` is 1 to follow a Pillow
// that rounds a * b + c once instead of twice. The numbers and arguments go into the keys of cached
// recorded calls, so new ones must come last.
enum class Opcode : int {
  kWindow,    // top, left, height, width, Border, a fill level for each channel
  kFlip,      // 1 for left-right, 0 for top-bottom
  kNearest,   // height, width, 1 for the pixels that torch picks
  kResample,  // height, width, Filter, 1 for the vertical pass first, 1 for torch's weights, fused,
  // and optionally the input's left, top, right and bottom
  kGrey,  // channels out, 1 for a tensor's arithmetic
  kTranspose,
  kAdjust,   // Adjustment, its amount, 1 for a tensor's arithmetic, fused
  kWarp,     // height, width, Pillow's six coefficients, the order (0, 1 or 3), fused, fill levels
  kFill,     // top, left, height, width, a level for each channel
  kPaint,    // the same with floats, which go over the written output; nothing may follow
  kMoments,  // gives one row: each channel's count, sum and sum of squares, as 64-bit integers
  kLookUp,   // none, but a table with 256 levels for each channel
  kBlend,    // factor, fused, and a level for each channel or another image: what factor 0 gives
  kBlur,     // horizontal and vertical radius, 1 if those are a Gaussian's deviations, fused
  kPermute,  // for each of three channels, the input's channel that it shows
};

enum class Adjustment : int {
  kNone,
  kBrightness,
  kContrast,
  kSaturation,
  kHue,
  kSharpness,
  kInvert,
  kPosterize,
  kSolarize,
  kAutocontrast,
  kEqualize,
};

// What a window sees beyond the image's edge.
enum class Border : int { kConstant, kEdge, kReflect, kSymmetric };

enum class Filter : int { kBox, kBilinear, kHamming, kBicubic, kLanczos, kMks2013, kMks2021 };

constexpr int kMaxArguments = 13;

struct Instruction {
  Opcode opcode;
  std::array<double, kMaxArguments> arguments;
  std::span<const uint8_t> table{};
  const Image* other = nullptr;
  int integer(int position) const { return static_cast<int>(arguments[position]); }
};

// A program is walked backwards through `needs`, so that nothing is decoded or computed that a
// later crop throws away, and then forwards through `run`.
struct Primitive {
  Size (*output_size)(const Instruction&, Size input);
  // The part of the input that the part `wanted` of the output depends on. Never empty.
  Rect (*needs)(const Instruction&, Size input, Rect wanted);
  // Computes `wanted` from exactly the part that `needs` named.
  Image (*run)(const Instruction&, Size input, const Image&, Rect wanted, Scratch&);
  bool takes_pending_tables = false;
};

inline Size same_size(const Instruction&, Size input) { return input; }
inline Size size_in_arguments(const Instruction& step, Size) {
  return {step.integer(0), step.integer(1)};
}
inline Rect box_in_arguments(const Instruction& step) {
  return {Span{0, step.integer(2)}.shifted(step.integer(0)),
          Span{0, step.integer(3)}.shifted(step.integer(1))};
}
inline Rect same_part(const Instruction&, Size, Rect wanted) { return wanted; }
inline Rect whole_input(const Instruction&, Size input, Rect) { return Rect::of(input); }

extern const Primitive kWindow, kFlip, kNearest, kResample, kGrey, kTranspose, kAdjust, kWarp,
    kFill, kPaint, kMoments, kLookUp, kBlend, kBlur, kPermute;

inline const Primitive& primitive(Opcode opcode) {
  static constexpr std::array table{&kWindow,    &kFlip,   &kNearest, &kResample, &kGrey,
                                    &kTranspose, &kAdjust, &kWarp,    &kFill,     &kPaint,
                                    &kMoments,   &kLookUp, &kBlend,   &kBlur,     &kPermute};
  return *table.at(static_cast<size_t>(opcode));
}

}  // namespace stoker
