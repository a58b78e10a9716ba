// The entropy stage: the coefficients of any run of MCUs in a baseline JPEG's only scan.
#pragma once

#include "jpeg_block.h"
#include "jpeg_frame.h"
#include "jpeg_index.h"

namespace stoker::jpeg {

// Each method returns false at the first irregularity, and the scan is then of no further use.
class Scan {
 public:
  Scan(const Frame& frame, SeekIndex& index);
  Scan(const Scan&) = delete;

  bool open(Scratch& scratch);
  // Moves forward to an MCU.
  bool seek(int row, int column);
  // Reads `count` MCUs, each block into the next of `blocks`, which must be zeroed.
  bool read(int count, int16_t* const* blocks);

 private:
  // The blocks of an MCU form a ring, so that one loop reads any number of MCUs.
  struct Block {
    const DcTable* dc_table;
    const AcTable* ac_table;
    int* dc;
    const Block* next;
  };

  template <bool kStore>
  bool advance(int end, int16_t* const* blocks);
  template <bool kStore>
  bool advance_in_interval(int count, int16_t* const* blocks);
  bool restart();

  Bytes bytes_;
  Size mcus_;
  int block_count_ = 0;
  std::array<Block, kMostBlocksInMcu> blocks_{};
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
