// Writes to a file without keeping a descriptor for each of many files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "platform.h"

namespace stoker {

class Writer {
 public:
  // Without a path, it borrows the descriptor. With one, the first few writers of a process keep
  // a duplicate, and the others open the path for each write.
  Writer(int descriptor, std::string path);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  // Returns zero, or the error. That is ENOENT if the path no longer leads to the same file.
  int write(uint64_t offset, const platform::Parts& parts) const;

 private:
  std::string path_;
  std::optional<platform::FileFacts> identity_;
  platform::Handle handle_;
};

}  // namespace stoker
