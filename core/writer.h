// Writes to a file without keeping a descriptor for each of many files.
#pragma once

#include <sys/stat.h>
#include <sys/uio.h>

#include <cstdint>
#include <span>
#include <string>

namespace stoker {

class Writer {
 public:
  // Without a path, it borrows the descriptor. With one, the first few writers of a process keep
  // a duplicate, and the others open the path for each write.
  Writer(int descriptor, std::string path);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  // As pwritev. It fails with ENOENT if the path no longer leads to the same file.
  ssize_t write(std::span<const iovec> parts, uint64_t offset) const;

 private:
  std::string path_;
  struct stat identity_{};
  int descriptor_ = -1;
};

}  // namespace stoker
