// The marked segments that come before a JPEG's first scan.
#pragma once

#include <cstring>
#include <optional>
#include <string_view>

#include "digest.h"

namespace stoker::jpeg {

enum Marker : uint8_t {
  kStuffedByte = 0x00,
  kBaselineFrame = 0xc0,
  kExtendedFrame = 0xc1,
  kProgressiveFrame = 0xc2,
  kHuffmanTables = 0xc4,
  kFirstRestart = 0xd0,
  kLastRestart = 0xd7,
  kEndOfImage = 0xd9,
  kStartOfScan = 0xda,
  kQuantisationTables = 0xdb,
  kRestartInterval = 0xdd,
  kFirstApplication = 0xe0,
  kJfif = 0xe0,
  kExifOrXmp = 0xe1,
  kAdobe = 0xee,
  kLastApplication = 0xef,
  kComment = 0xfe,
  kPrefix = 0xff,
};

inline int read_16(Bytes bytes, size_t at) { return bytes[at] << 8 | bytes[at + 1]; }

inline bool starts_with(Bytes bytes, std::string_view prefix) {
  return bytes.size() >= prefix.size() && !std::memcmp(bytes.data(), prefix.data(), prefix.size());
}

struct Segment {
  uint8_t marker;
  Bytes body;
};

class Segments {
 public:
  explicit Segments(Bytes file) : file_(file) {}

  // Nothing if no whole segment follows.
  std::optional<Segment> next() {
    for (; has(at_ + 4) && file_[at_] == kPrefix; ++at_) {
      const uint8_t marker = file_[at_ + 1];
      if (marker == kPrefix) continue;
      const size_t length = read_16(file_, at_ + 2);
      if (length < 2 || !has(at_ + 2 + length)) break;
      at_ += 2 + length;
      return Segment{marker, file_.first(at_).last(length - 2)};
    }
    return std::nullopt;
  }

  // Where the last segment ended.
  size_t position() const { return at_; }
  // If the bytes ran out: how many it takes to go on.
  size_t bytes_wanted() const { return wanted_; }

 private:
  bool has(size_t count) {
    if (count > file_.size()) wanted_ = count;
    return !wanted_;
  }

  Bytes file_;
  size_t at_ = 2, wanted_ = 0;
};

}  // namespace stoker::jpeg
