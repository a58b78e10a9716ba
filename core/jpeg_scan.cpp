#include "jpeg_scan.h"

#include <algorithm>

#include "jpeg_segments.h"
#include "kernels.h"

namespace stoker::jpeg {
namespace {

constexpr int kRestartMarkers = 8;
// The position is checked once a block, to within a word.
constexpr size_t kWord = sizeof(uint64_t), kPadding = kMostBlockBytes + kWord;

// Most encoders write the same tables into every file, so a thread keeps the ones it last built.
template <typename Table>
const Table* table_in(int slot, Bytes definition) {
  struct Kept {
    std::vector<uint8_t> definition;
    Table table;
  };
  thread_local const auto slots = std::make_unique<Kept[]>(kTableSlots);
  Kept& kept = slots[slot];
  if (!std::ranges::equal(kept.definition, definition)) {
    kept.definition.assign(definition.begin(), definition.end());
    kept.table.build(definition);
  }
  return &kept.table;
}

Size mcus_of(const Frame& frame) {
  return {divide_up(frame.size.height, frame.mcu_blocks.height * kBlockSide),
          divide_up(frame.size.width, frame.mcu_blocks.width * kBlockSide)};
}

}  // namespace

Scan::Scan(const Frame& frame, SeekIndex& index)
    : bytes_(frame.scan),
      mcus_(mcus_of(frame)),
      index_(index),
      points_(index, mcus_),
      mcu_count_(mcus_.height * mcus_.width),
      interval_(frame.restart_interval ? frame.restart_interval : mcu_count_) {
  for (int c = 0; c < frame.component_count; ++c) {
    const Component& own = frame.components[c];
    const DcTable* dc_table = table_in<DcTable>(own.dc_slot, own.dc_codes);
    const AcTable* ac_table = table_in<AcTable>(own.ac_slot, own.ac_codes);
    for (int i = 0; i < own.blocks.height * own.blocks.width; ++i) {
      Block& block = blocks_[block_count_++];
      block = {dc_table, ac_table, &here_.dc[c], &block + 1};
    }
  }
  blocks_[block_count_ - 1].next = blocks_.data();
}

// With the markers out of the way, a refill is one load and a seek point is one number.
bool Scan::open(Scratch& scratch) {
  const size_t intervals = (mcu_count_ - 1) / interval_ + 1;
  if (bytes_.size() < 2 * intervals || 8 * bytes_.size() >> SeekPoint::kPositionBits) return false;
  interval_ends_ = scratch.take<uint32_t>(intervals);
  uint8_t* to = data_ = scratch.take<uint8_t>(bytes_.size() + kPadding);
  const uint8_t *from = bytes_.data(), *const last = &bytes_.back();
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

bool Scan::seek(int row, int column) {
  const int mcu = row * mcus_.width + column;
  if (const int known = points_.last_known(mcu); known > mcu_) {
    mcu_ = known;
    here_ = points_.at(known);
    index_.sought = true;
  }
  return advance<false>(mcu, nullptr);
}

bool Scan::read(int count, int16_t* const* blocks) { return advance<true>(mcu_ + count, blocks); }

template <bool kStore>
bool Scan::advance(int end, int16_t* const* blocks) {
  while (mcu_ < end) {
    const int next_restart = (mcu_ / interval_ + 1) * interval_;
    const int next_point = points_.next_unknown();
    const int count = std::min({end, next_restart, next_point}) - mcu_;
    if (!advance_in_interval<kStore>(count, blocks)) return false;
    if (kStore) blocks += count * block_count_;
    mcu_ += count;
    if (mcu_ == next_restart && mcu_ < mcu_count_ && !restart()) return false;
    if (mcu_ == next_point) points_.learn(here_);
  }
  return true;
}

// If it were inlined, its loop would share the registers with its caller's.
template <bool kStore>
[[gnu::noinline]] bool Scan::advance_in_interval(int count, int16_t* const* blocks) {
  const size_t end = interval_ends_[mcu_ / interval_];
  // Only a damaged index gives such a position.
  if (here_.position > end) return false;
  BlockReader<kStore> reader(data_, here_.position);
  const uint8_t* const limit = data_ + end / 8 + kWord;
  const Block* block = blocks_.data();
  for (int left = count * block_count_; left > 0; --left, block = block->next) {
    int16_t* const to = kStore ? *blocks++ : nullptr;
    if (!reader.read(*block->dc_table, *block->ac_table, *block->dc, to)) return false;
    if (reader.next_byte() > limit) return false;
  }
  here_.position = reader.position(data_);
  return here_.position <= end;
}

// An interval may end with no more than the padding of its last byte.
bool Scan::restart() {
  const size_t end = interval_ends_[mcu_ / interval_ - 1];
  if (end - here_.position >= 8) return false;
  here_ = {end};
  return true;
}

}  // namespace stoker::jpeg
