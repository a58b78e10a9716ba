#include "file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace stoker {

// O_NONBLOCK keeps a named pipe from holding a thread for ever; regular files ignore it.
File::File(const std::string& path)
    : descriptor_(path.find('\0') == std::string::npos
                      ? ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                      : -1) {
  struct stat facts;
  if (descriptor_ >= 0 && ::fstat(descriptor_, &facts) == 0 && S_ISREG(facts.st_mode)) {
    size_ = facts.st_size;
  }
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Bytes File::head(size_t count, Scratch& scratch) const {
  count = std::min(count, size_);
  uint8_t* bytes = scratch.take<uint8_t>(count);
  size_t done = 0;
  while (done < count) {
    const ssize_t got = ::pread(descriptor_, bytes + done, count - done, done);
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      break;
    }
  }
  return {bytes, done};
}

void File::read_ahead() const {
#ifdef POSIX_FADV_WILLNEED
  if (size_) ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_WILLNEED);
#endif
}

}  // namespace stoker
