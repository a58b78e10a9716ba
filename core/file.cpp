#include "file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

namespace stoker {
namespace {

constexpr int64_t kSecond = 1'000'000'000;

int64_t nanoseconds(timespec time) {
  return static_cast<uint64_t>(time.tv_sec) * kSecond + time.tv_nsec;
}

}  // namespace

// O_NONBLOCK keeps a named pipe from holding a thread for ever; regular files ignore it.
File::File(const std::string& path)
    : descriptor_(path.find('\0') == std::string::npos
                      ? ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                      : -1) {
  struct stat facts;
  if (descriptor_ >= 0 && ::fstat(descriptor_, &facts) == 0 && S_ISREG(facts.st_mode)) {
    size_ = facts.st_size;
    inode_ = facts.st_ino;
    modified_ = nanoseconds(facts.st_mtim);
    changed_ = nanoseconds(facts.st_ctim);
  }
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

uint64_t File::stamp() const {
  // A file system's clock moves in ticks, which on some are whole seconds.
  const int64_t tick = changed_ % kSecond ? kSecond / 50 : 2 * kSecond;
  const int64_t now =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  if (!size_ || (changed_ > now - tick && changed_ < now + tick)) return 0;
  const std::array<uint64_t, 4> facts{size_, inode_, static_cast<uint64_t>(modified_),
                                      static_cast<uint64_t>(changed_)};
  return digest(bytes_of(facts)) | 1;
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
  // Thousands of files are asked for at a time, and a long read is efficient anyway.
  constexpr off_t kMost = 512 << 10;
  if (size_) ::posix_fadvise(descriptor_, 0, kMost, POSIX_FADV_WILLNEED);
#endif
}

}  // namespace stoker
