// What the header of a baseline JPEG says about decoding its scan.
#pragma once

#include <optional>

#include "digest.h"
#include "image.h"
#include "jpeg_dct.h"

namespace stoker::jpeg {

constexpr int kMostBlocksInMcu = 10;

inline int divide_up(int count, int by) { return (count + by - 1) / by; }

struct Component {
  // Its blocks in one MCU.
  Size blocks;
  // Tables as the file has them: a byte or two for each step, and counts followed by symbols.
  Bytes steps, dc_codes, ac_codes;
  // Where the file keeps its Huffman tables.
  int dc_slot = 0, ac_slot = 0;
};

struct Frame {
  Size size;
  // The most blocks that a component has in one MCU.
  Size mcu_blocks;
  // In MCUs. Zero without restart markers.
  int restart_interval = 0;
  int component_count = 0;
  std::array<Component, kMaxChannels> components;
  // From the scan's data to the end of the file.
  Bytes scan;
};

// Only for a sequential grey or YCbCr file with one scan, whose header any libjpeg would take
// without a warning. Whatever is doubtful is left to the library.
std::optional<Frame> read_frame(Bytes file);

// A component's quantisation steps, laid out as its coefficients are.
BlockPair steps_of(const Component& component);

}  // namespace stoker::jpeg
