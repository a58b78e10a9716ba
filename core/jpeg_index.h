// The bytes of a seek index. Users keep them on disk: docs/internals/formats.md gives the format.
#pragma once

#include <array>

#include "jpeg.h"

namespace stoker::jpeg {

// All that decoding carries from one MCU to the next.
struct SeekPoint {
  static constexpr int kPositionBits = 31, kDcBits = 11;
  // As much as 8-bit pixels can need.
  static bool holds(int dc) { return dc >= -(1 << (kDcBits - 1)) && dc < 1 << (kDcBits - 1); }

  // In bits, into the unstuffed scan.
  size_t position = 0;
  std::array<int, kMaxChannels> dc{};
};

// Point n, counted from 1, is where MCU n * spacing begins. Points are learnt in order.
class SeekPoints {
 public:
  // Lays out an index that is still empty. One that does not suit the picture is left alone.
  SeekPoints(SeekIndex& index, Size mcus);

  // The last MCU up to `mcu` that has a point, or zero.
  int last_known(int mcu) const;
  SeekPoint at(int mcu) const;
  // The MCU whose point is to be learnt next. It lies past the picture if there is none.
  int next_unknown() const;
  void learn(const SeekPoint& point);

 private:
  SeekIndex& index_;
  int spacing_ = 1, known_ = 0, capacity_ = 0;
};

}  // namespace stoker::jpeg
