// The steps that a sample's program is made of.
#pragma once

#include <array>

#include "image.h"

namespace stoker {

// Each line gives the arguments in order.
enum class Opcode : int {
  kWindow,    // top, left, height, width, Border, a fill level for each channel
  kFlip,      // 1 for left-right, 0 for top-bottom
  kNearest,   // height, width
  kResample,  // height, width, Filter, 1 to run the vertical pass first
  kGrey,      // channels out
};

// What a window sees beyond the image's edge.
enum class Border : int { kConstant, kEdge, kReflect, kSymmetric };

enum class Filter : int { kBox, kBilinear, kHamming, kBicubic, kLanczos };

constexpr int kMaxArguments = 8;

struct Instruction {
  Opcode opcode;
  std::array<double, kMaxArguments> arguments;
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
};

inline Size same_size(const Instruction&, Size input) { return input; }
inline Size size_in_arguments(const Instruction& step, Size) {
  return {step.integer(0), step.integer(1)};
}
inline Rect same_part(const Instruction&, Size, Rect wanted) { return wanted; }

extern const Primitive kWindow, kFlip, kNearest, kResample, kGrey;

inline const Primitive& primitive(Opcode opcode) {
  static constexpr std::array table{&kWindow, &kFlip, &kNearest, &kResample, &kGrey};
  return *table.at(static_cast<size_t>(opcode));
}

}  // namespace stoker
