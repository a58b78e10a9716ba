#include "jpeg_scan.h"

#include <algorithm>

#include "kernels.h"

namespace stoker::jpeg {
namespace {

constexpr uint8_t kPrefix = 0xff, kStuffedByte = 0, kFirstRestart = 0xd0, kEndOfImage = 0xd9;
constexpr int kRestartMarkers = 8;
// The position is checked once an MCU.
constexpr size_t kPadding = kMostBlocksInMcu * kMostBlockBytes;

}  // namespace

Scan::Scan(const ScanLayout& layout, SeekIndex& index)
    : layout_(layout),
      index_(index),
      points_(index, layout.mcus),
      mcu_count_(layout.mcus.height * layout.mcus.width),
      interval_(layout.restart_interval ? layout.restart_interval : mcu_count_) {}

// With the markers out of the way, a refill is one load and a seek point is one number.
bool Scan::open(Bytes bytes, Scratch& scratch) {
  const size_t intervals = (mcu_count_ - 1) / interval_ + 1;
  if (bytes.size() < 2 * intervals || 8 * bytes.size() >> SeekPoint::kPositionBits) return false;
  interval_ends_ = scratch.take<uint32_t>(intervals);
  uint8_t* to = data_ = scratch.take<uint8_t>(bytes.size() + kPadding);
  const uint8_t *from = bytes.data(), *const last = &bytes.back();
  const auto copy_until = kernels().copy_until;
  for (size_t ended = 0; from < last; from += 2) {
    const size_t copied = copy_until(from, last - from, kPrefix, to);
    from += copied;
    to += copied;
    if (from == last) break;
    if (from[1] == kStuffedByte) {
      *to++ = kPrefix;
      continue;
    }
    interval_ends_[ended] = 8 * (to - data_);
    if (ended + 1 == intervals) {
      std::memset(to, 0, kPadding);
      return from[1] == kEndOfImage;
    }
    if (from[1] != kFirstRestart + ended++ % kRestartMarkers) break;
  }
  return false;
}

bool Scan::seek(int mcu) {
  if (const int known = points_.last_known(mcu); known > mcu_) {
    mcu_ = known;
    here_ = points_.at(known);
    index_.sought = true;
  }
  return advance<false>(mcu, nullptr);
}

bool Scan::read(int count, int16_t* blocks) { return advance<true>(mcu_ + count, blocks); }

template <bool kStore>
bool Scan::advance(int end, int16_t* blocks) {
  while (mcu_ < end) {
    const int next_restart = (mcu_ / interval_ + 1) * interval_;
    const int next_point = points_.next_unknown();
    const int count = std::min({end, next_restart, next_point}) - mcu_;
    if (!advance_in_interval<kStore>(count, blocks)) return false;
    if (kStore) blocks += count * layout_.block_count * kBlockSize;
    mcu_ += count;
    if (mcu_ == next_restart && mcu_ < mcu_count_ && !restart()) return false;
    if (mcu_ == next_point) points_.learn(here_);
  }
  return true;
}

template <bool kStore>
bool Scan::advance_in_interval(int count, int16_t* blocks) {
  const size_t end = interval_ends_[mcu_ / interval_];
  // Only a damaged index gives such a position.
  if (here_.position > end) return false;
  BlockReader<kStore> reader(data_, here_.position);
  const std::span mcu(layout_.blocks.data(), layout_.block_count);
  while (count-- > 0) {
    for (const ScanLayout::Block& block : mcu) {
      int& dc = here_.dc[block.component];
      if (!reader.read(*block.dc, *block.ac, dc, blocks) || !SeekPoint::holds(dc)) return false;
      if (kStore) blocks += kBlockSize;
    }
    if (reader.position() > end) return false;
  }
  here_.position = reader.position();
  return true;
}

// An interval may end with no more than the padding of its last byte.
bool Scan::restart() {
  const size_t end = interval_ends_[mcu_ / interval_ - 1];
  if (end - here_.position >= 8) return false;
  here_ = {end};
  return true;
}

}  // namespace stoker::jpeg
