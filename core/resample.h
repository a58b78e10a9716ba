// The two passes of a resize apart, so that the last can be joined with writing the output.
#pragma once

#include <optional>

#include "kernels.h"
#include "primitive.h"

namespace stoker {

// An image that lacks only the vertical pass of a resize.
struct VerticalPass {
  Image from;
  Taps taps;
  Span rows;

  Image run(Scratch& scratch) const;
};

// Runs a kResample step up to its vertical pass. Does nothing if the step does not end with one.
std::optional<VerticalPass> start_resample(const Instruction& step, Size input, const Image& image,
                                           Rect wanted, Scratch& scratch);

}  // namespace stoker
