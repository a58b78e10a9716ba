#include "writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

namespace stoker {
namespace {

// Enough for a usual job, which thus spares an open for each record, and a flush on NFS.
std::atomic<int> spare_descriptors = 4;

}  // namespace

Writer::Writer(int descriptor, std::string path) : path_(std::move(path)) {
  if (path_.empty()) {
    descriptor_ = descriptor;
    return;
  }
  fstat(descriptor, &identity_);
  if (--spare_descriptors >= 0) descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (descriptor_ < 0) ++spare_descriptors;
}

Writer::~Writer() {
  if (path_.empty() || descriptor_ < 0) return;
  close(descriptor_);
  ++spare_descriptors;
}

ssize_t Writer::write(std::span<const iovec> parts, uint64_t offset) const {
  if (descriptor_ >= 0) return pwritev(descriptor_, parts.data(), parts.size(), offset);
  const int descriptor = open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0) return -1;
  struct stat facts;
  const bool is_same = fstat(descriptor, &facts) == 0 && facts.st_dev == identity_.st_dev &&
                       facts.st_ino == identity_.st_ino;
  const ssize_t written = is_same ? pwritev(descriptor, parts.data(), parts.size(), offset) : -1;
  const int error = is_same ? errno : ENOENT;
  close(descriptor);
  errno = error;
  return written;
}

}  // namespace stoker
