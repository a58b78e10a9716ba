// Running one sample's instructions: measured forwards, traced backwards, and then run forwards.
#pragma once

#include <span>

#include "output.h"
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

// Runs the stages and writes their result. Returns whether one kernel both resized and wrote it.
bool run_and_write(std::span<const Stage> stages, Image image, const Output& output, uint8_t* to,
                   bool bypass_cache, Scratch& scratch);

}  // namespace stoker
