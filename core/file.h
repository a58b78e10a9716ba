// Reading files. Failures are not explained here: Python opens the file again and raises.
#pragma once

#include <string>

#include "digest.h"
#include "image.h"

namespace stoker {

class File {
 public:
  explicit File(const std::string& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  // Zero for anything but a regular file that could be opened.
  size_t size() const { return size_; }
  // Changes when the file does. Zero if it changed so lately that another change might not show.
  uint64_t stamp() const;
  // The first `count` bytes, or as many of them as could be read.
  Bytes head(size_t count, Scratch& scratch) const;
  // Asks the system to fetch the file while earlier ones are being decoded.
  void read_ahead() const;

 private:
  int descriptor_;
  size_t size_ = 0;
  uint64_t inode_ = 0;
  // In nanoseconds: of the contents, which a program can set, and of anything, which it cannot.
  int64_t modified_ = 0, changed_ = 0;
};

}  // namespace stoker
