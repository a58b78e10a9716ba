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

bool mirrors(const Stage& stage) {
  return stage.instruction.opcode == Opcode::kFlip && stage.instruction.integer(0);
}

// Whether it gives exactly the pixels that the stage before it was asked for.
bool passes_on(const Stage& stage) {
  const Instruction& step = stage.instruction;
  if (step.opcode != Opcode::kWindow) return step.opcode == Opcode::kPaint;
  const Rect box = box_in_arguments(step);
  return box.rows.within(stage.input.height) && box.columns.within(stage.input.width);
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

bool run_and_write(std::span<const Stage> stages, Image image, const Output& output, uint8_t* to,
                   bool bypass_cache, Scratch& scratch) {
  size_t end = stages.size();
  bool mirrored = false;
  for (; end && (mirrors(stages[end - 1]) || passes_on(stages[end - 1])); --end) {
    mirrored ^= mirrors(stages[end - 1]);
  }
  if (end && stages[end - 1].instruction.opcode == Opcode::kResample) {
    image = run(stages.first(end - 1), image, scratch);
    stages = stages.subspan(end - 1);
    const auto& [step, input, wanted] = stages.front();
    if (const auto pass = start_resample(step, input, image, wanted, scratch)) {
      if (output.write_fused(*pass, mirrored, to, bypass_cache, scratch)) return true;
      image = pass->run(scratch);
      stages = stages.subspan(1);
    }
  }
  output.write(run(stages, image, scratch), to, bypass_cache, scratch);
  return false;
}

}  // namespace stoker
