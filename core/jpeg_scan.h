// The entropy stage: the coefficients of any run of MCUs in a baseline JPEG's only scan.
#pragma once

#include "jpeg_block.h"
#include "jpeg_index.h"

namespace stoker::jpeg {

constexpr int kMostBlocksInMcu = 10;

struct ScanLayout {
  struct Block {
    int component;
    const DcTable* dc;
    const AcTable* ac;
  };
  Size mcus;
  // In MCUs. Zero without restart markers.
  int restart_interval = 0;
  int block_count = 0;
  std::array<Block, kMostBlocksInMcu> blocks{};
};

// Each method returns false at the first irregularity, and the scan is then of no further use.
class Scan {
 public:
  Scan(const ScanLayout& layout, SeekIndex& index);

  // `bytes` runs from the scan's data to the end of the file.
  bool open(Bytes bytes, Scratch& scratch);
  // Moves forward to an MCU, counted in reading order.
  bool seek(int mcu);
  // Reads `count` MCUs into consecutive zeroed blocks.
  bool read(int count, int16_t* blocks);

 private:
  template <bool kStore>
  bool advance(int end, int16_t* blocks);
  template <bool kStore>
  bool advance_in_interval(int count, int16_t* blocks);
  bool restart();

  const ScanLayout& layout_;
  SeekIndex& index_;
  SeekPoints points_;
  int mcu_count_, interval_;
  // The scan without stuffed bytes and markers, and the bit at which each restart interval ends.
  uint8_t* data_ = nullptr;
  uint32_t* interval_ends_ = nullptr;
  int mcu_ = 0;
  SeekPoint here_;
};

}  // namespace stoker::jpeg
