// Reading files. Failures are not explained here: Python opens the file again and raises.
#pragma once

#include <span>
#include <string>

#include "image.h"

namespace stoker {

using Bytes = std::span<const uint8_t>;

class File {
 public:
  explicit File(const std::string& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  // Zero for anything but a regular file that could be opened.
  size_t size() const { return size_; }
  // The first `count` bytes, or as many of them as could be read.
  Bytes head(size_t count, Scratch& scratch) const;
  // Asks the system to fetch the file while earlier ones are being decoded.
  void read_ahead() const;

 private:
  int descriptor_;
  size_t size_ = 0;
};

}  // namespace stoker
