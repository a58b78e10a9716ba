#include "program.h"

#include <stdexcept>

namespace stoker {
namespace {

// Keeps every coordinate well inside an int, and exact as a float.
constexpr int kLongestSide = 1 << 24;

bool is_sane(Size size) {
  return size.height > 0 && size.width > 0 && size.height <= kLongestSide &&
         size.width <= kLongestSide;
}

}  // namespace

Size measure(std::span<Stage> stages, Size size) {
  for (Stage& stage : stages) {
    if (!is_sane(size)) break;
    stage.input = size;
    size = primitive(stage.instruction.opcode).output_size(stage.instruction, size);
  }
  if (!is_sane(size)) throw std::length_error("an image is empty or too large");
  return size;
}

Rect trace(std::span<Stage> stages, Size output) {
  Rect wanted = Rect::of(output);
  for (size_t i = stages.size(); i-- > 0;) {
    Stage& stage = stages[i];
    stage.wanted = wanted;
    wanted = primitive(stage.instruction.opcode).needs(stage.instruction, stage.input, wanted);
  }
  return wanted;
}

size_t bytes_to_run(std::span<const Stage> stages) {
  size_t bytes = 0;
  for (const Stage& stage : stages) {
    const Opcode opcode = stage.instruction.opcode;
    const bool is_view =
        opcode == Opcode::kWindow || opcode == Opcode::kFlip || opcode == Opcode::kTranspose;
    if (!is_view) bytes += bytes_in(stage.wanted);
  }
  return bytes;
}

Image run(std::span<const Stage> stages, Image image, Scratch& scratch) {
  for (const Stage& stage : stages) {
    const Primitive& step = primitive(stage.instruction.opcode);
    if (image.pending_tables && !step.takes_pending_tables) image = settled(image, scratch);
    image = step.run(stage.instruction, stage.input, image, stage.wanted, scratch);
  }
  return settled(image, scratch);
}

}  // namespace stoker
