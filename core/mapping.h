// A shared mapping of a file that survives the file being cut short.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "platform.h"

namespace stoker {

// Touching a page that the file no longer has raises SIGBUS. If the mapping is guarded, it then
// turns into private zeros and counts as lost, and the thread carries on.
class Mapping {
 public:
  // It may come out shorter, as platform::map_file says. Throws std::system_error.
  Mapping(int descriptor, uint64_t offset, size_t length, bool writable, bool guarded);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  uint8_t* data() const { return bytes_.data(); }
  size_t length() const { return bytes_.size(); }
  bool is_lost() const;
  // A hint that the range is about to be used.
  void prepare(size_t offset, size_t count, platform::Use use) const;

  // torch's workers and faulthandler install handlers of their own, so this is called before each
  // use, by one thread at a time. Faults elsewhere still reach those handlers.
  void renew_guard() const;

 private:
  std::span<uint8_t> bytes_;
  struct Guarded* guarded_ = nullptr;
};

}  // namespace stoker
