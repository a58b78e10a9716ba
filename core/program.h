// Running one sample's instructions: measured forwards, traced backwards, and then run forwards.
#pragma once

#include <span>

#include "primitive.h"

namespace stoker {

struct Stage {
  Instruction instruction;
  Size input;
  Rect wanted;
};

inline size_t bytes_in(Rect area) {
  return size_t{kMaxChannels} * area.rows.length() * area.columns.length();
}

// Fills in the stages' inputs, and returns the last one's output. Throws for an impossible size.
Size measure(std::span<Stage> stages, Size source);

// Fills in what is wanted of each stage, and returns the part of their input that they need.
Rect trace(std::span<Stage> stages, Size output);

// Roughly the scratch memory that traced stages take.
size_t bytes_to_run(std::span<const Stage> stages);

Image run(std::span<const Stage> stages, Image image, Scratch& scratch);

}  // namespace stoker
