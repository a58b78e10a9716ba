#include "writer.h"

#include <atomic>
#include <cerrno>

namespace stoker {
namespace {

using platform::Handle;

// Enough for a usual job, which thus spares an open for each record, and a flush on NFS.
std::atomic<int> spare_descriptors = 4;

}  // namespace

Writer::Writer(int descriptor, std::string path) : path_(std::move(path)) {
  if (path_.empty()) {
    handle_ = Handle::borrow(descriptor);
    return;
  }
  identity_ = Handle::borrow(descriptor).facts();
  if (--spare_descriptors >= 0) handle_ = Handle::duplicate(descriptor);
  if (!handle_) ++spare_descriptors;
}

Writer::~Writer() {
  if (!path_.empty() && handle_) ++spare_descriptors;
}

int Writer::write(uint64_t offset, const platform::Parts& parts) const {
  if (handle_ || path_.empty()) return handle_.write(offset, parts);
  const Handle handle = Handle::open_to_write(path_);
  if (!handle) return errno;
  const std::optional<platform::FileFacts> facts = handle.facts();
  const bool is_same =
      facts && identity_ && facts->device == identity_->device && facts->inode == identity_->inode;
  return is_same ? handle.write(offset, parts) : ENOENT;
}

}  // namespace stoker
