#include "jpeg_index.h"

#include <algorithm>
#include <climits>
#include <cstring>

namespace stoker::jpeg {
namespace {

struct Preamble {
  uint32_t spacing = 0, known = 0;
};
constexpr size_t kWord = sizeof(uint64_t);
static_assert(sizeof(Preamble) == kWord);

// Closer points would save too little to be worth their room.
constexpr int kLeastSpacing = 4, kMostPerRow = 16;

}  // namespace

SeekPoints::SeekPoints(SeekIndex& index, Size mcus) : index_(index) {
  const size_t last_mcu = static_cast<size_t>(mcus.height) * mcus.width - 1;
  const size_t words = (index.size ? index.size : index.room.size()) / kWord;
  if (words < 2 || index.size > index.room.size()) return;
  Preamble preamble;
  if (index.size) {
    std::memcpy(&preamble, index.room.data(), kWord);
  } else {
    preamble.spacing =
        std::max<size_t>(last_mcu / words + 1, std::max(kLeastSpacing, mcus.width / kMostPerRow));
  }
  const size_t capacity = preamble.spacing ? last_mcu / preamble.spacing : 0;
  if (!capacity || capacity >= words || preamble.known > capacity) return;
  spacing_ = preamble.spacing;
  known_ = preamble.known;
  capacity_ = capacity;
}

int SeekPoints::last_known(int mcu) const { return std::min(mcu / spacing_, known_) * spacing_; }

int SeekPoints::next_unknown() const {
  return known_ < capacity_ ? (known_ + 1) * spacing_ : INT_MAX;
}

SeekPoint SeekPoints::at(int mcu) const {
  uint64_t word;
  std::memcpy(&word, &index_.room[mcu / spacing_ * kWord], kWord);
  SeekPoint point{word & ((uint64_t{1} << SeekPoint::kPositionBits) - 1)};
  word >>= SeekPoint::kPositionBits;
  for (int& dc : point.dc) {
    dc = static_cast<int64_t>(word << (64 - SeekPoint::kDcBits)) >> (64 - SeekPoint::kDcBits);
    word >>= SeekPoint::kDcBits;
  }
  return point;
}

void SeekPoints::learn(const SeekPoint& point) {
  if (!index_.size) {
    index_.size = (capacity_ + 1) * kWord;
    std::memset(index_.room.data(), 0, index_.size);
  }
  uint64_t word = 0;
  for (int c = kMaxChannels; c-- > 0;) {
    word = word << SeekPoint::kDcBits | (point.dc[c] & ((1 << SeekPoint::kDcBits) - 1));
  }
  word = word << SeekPoint::kPositionBits | point.position;
  const Preamble preamble{static_cast<uint32_t>(spacing_), static_cast<uint32_t>(++known_)};
  std::memcpy(index_.room.data(), &preamble, kWord);
  std::memcpy(&index_.room[known_ * kWord], &word, kWord);
  index_.grew = true;
}

}  // namespace stoker::jpeg
