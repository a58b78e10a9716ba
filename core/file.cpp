#include "file.h"

#include <fcntl.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <utility>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

namespace stoker {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr size_t kTarBlock = 512;
// Copying so little costs next to nothing, and leaves the descriptors to larger files.
constexpr size_t kSmallFile = 16 << 10;

int64_t nanoseconds(timespec time) {
  return static_cast<uint64_t>(time.tv_sec) * kSecond + time.tv_nsec;
}

}  // namespace

uint64_t Source::key() const {
  if (kind == kFetched) return fetched_key;
  const uint64_t of_path = digest({reinterpret_cast<const uint8_t*>(path.data()), path.size()});
  return kind == kMember ? digest(bytes_of(std::array{offset, seal}), of_path) : of_path;
}

// O_NONBLOCK keeps a named pipe from holding a thread for ever; regular files ignore it.
Descriptor::Descriptor(const std::string& path)
    : number(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}

Descriptor::~Descriptor() {
  if (number >= 0) ::close(number);
}

bool FileRoom::admit(Descriptor& descriptor) const {
  if (descriptor.number < 0) return false;
  if (descriptor.number < low_) return true;
  if (descriptor.number < FD_SETSIZE && high_ > FD_SETSIZE) {
    const int moved = ::fcntl(descriptor.number, F_DUPFD_CLOEXEC, FD_SETSIZE);
    if (moved >= 0) ::close(std::exchange(descriptor.number, moved));
  }
  return descriptor.number >= FD_SETSIZE && descriptor.number < high_;
}

std::shared_ptr<Descriptor> FileRoom::tar(const std::string& path) {
  const std::lock_guard lock(mutex_);
  const auto found = tars_.find(path);
  return found == tars_.end() ? nullptr : found->second;
}

std::shared_ptr<Descriptor> FileRoom::share(const std::string& path,
                                            std::shared_ptr<Descriptor> tar) {
  const std::lock_guard lock(mutex_);
  return tars_.try_emplace(path, tar).first->second;
}

bool FileRoom::take_bytes(size_t count) {
  if (bytes_.fetch_add(count) + count <= most_bytes_) return true;
  bytes_ -= count;
  return false;
}

File::File(const Source& source, FileRoom* room)
    : source_(source), room_(room), contents_(source.fetched), size_(source.fetched.size()) {
  if (source.kind == Source::kFetched || source.path.find('\0') != std::string::npos) return;
  open(room && source.kind == Source::kMember);
  if (is_shared_ && !is_current()) open(false);
}

File::~File() {
  if (copy_) room_->bytes_ -= contents_.size();
}

void File::open(bool may_share) {
  descriptor_ = may_share ? room_->tar(source_.path) : nullptr;
  is_shared_ = descriptor_ != nullptr;
  if (!is_shared_) {
    descriptor_ = std::make_shared<Descriptor>(source_.path);
    is_shared_ = may_share && room_->admit(*descriptor_);
    if (is_shared_) descriptor_ = room_->share(source_.path, descriptor_);
  }
  size_ = 0;
  struct stat facts;
  if (::fstat(descriptor_->number, &facts) != 0 || !S_ISREG(facts.st_mode)) return;
  size_ = whole_size_ = facts.st_size;
  if (source_.kind == Source::kMember) {
    const bool fits = source_.offset >= kTarBlock && source_.offset <= whole_size_ &&
                      source_.length <= whole_size_ - source_.offset;
    size_ = fits ? source_.length : 0;
  }
  inode_ = facts.st_ino;
  modified_ = nanoseconds(facts.st_mtim);
  changed_ = nanoseconds(facts.st_ctim);
}

bool File::is_current() const {
  // A network file system answers this from what it learnt when the file was opened.
  struct stat facts;
  return ::stat(source_.path.c_str(), &facts) == 0 && facts.st_ino == inode_ &&
         static_cast<uint64_t>(facts.st_size) == whole_size_ &&
         nanoseconds(facts.st_mtim) == modified_ && nanoseconds(facts.st_ctim) == changed_;
}

bool File::hold(size_t count) {
  if (!room_ || !descriptor_ || !size_) return false;
  if (is_shared_ || (count <= kSmallFile && hold_copy(count))) return true;
  return room_->admit(*descriptor_) || hold_copy(count);
}

bool File::hold_copy(size_t count) {
  if (!room_->take_bytes(count)) return false;
  std::unique_ptr<uint8_t[]> bytes(new (std::nothrow) uint8_t[count]);
  if (!bytes || !copy(0, {bytes.get(), count})) {
    room_->bytes_ -= count;
    return false;
  }
  descriptor_.reset();
  copy_ = std::move(bytes);
  contents_ = {copy_.get(), size_ = count};
  return true;
}

uint64_t File::stamp() const {
  if (source_.kind == Source::kFetched) return source_.fetched_stamp;
  // A file system's clock moves in ticks, which on some are whole seconds.
  const int64_t tick = changed_ % kSecond ? kSecond / 50 : 2 * kSecond;
  const int64_t now =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  if (!size_ || (changed_ > now - tick && changed_ < now + tick)) return 0;
  const std::array<uint64_t, 4> facts{whole_size_, inode_, static_cast<uint64_t>(modified_),
                                      static_cast<uint64_t>(changed_)};
  return digest(bytes_of(facts)) | 1;
}

Bytes File::head(size_t count, Scratch& scratch) const {
  count = std::min(count, size_);
  // Even contents are copied, because decoders may read into the slack that scratch memory has.
  if (!descriptor_ || source_.kind == Source::kWholeFile) {
    uint8_t* bytes = scratch.take<uint8_t>(count);
    return {bytes, read(0, {bytes, count})};
  }
  uint8_t* block = scratch.take<uint8_t>(kTarBlock + count);
  const Bytes bytes{block, read(source_.offset - kTarBlock, {block, kTarBlock + count})};
  const bool is_sealed =
      bytes.size() >= kTarBlock && digest(bytes.first(kTarBlock)) == source_.seal;
  return is_sealed ? bytes.subspan(kTarBlock) : Bytes{};
}

bool File::copy(uint64_t offset, std::span<uint8_t> to) const {
  if (offset > size_ || to.size() > size_ - offset) return false;
  if (!descriptor_ || source_.kind == Source::kWholeFile) return read(offset, to) == to.size();
  std::array<uint8_t, kTarBlock> block;
  return read(source_.offset + offset, to) == to.size() &&
         read(source_.offset - kTarBlock, block) == kTarBlock && digest(block) == source_.seal;
}

size_t File::read(uint64_t offset, std::span<uint8_t> to) const {
  if (!descriptor_) {
    std::ranges::copy(contents_.subspan(offset, to.size()), to.begin());
    return to.size();
  }
  size_t done = 0;
  while (done < to.size()) {
    const ssize_t got = ::pread(descriptor_->number, &to[done], to.size() - done, offset + done);
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      break;
    }
  }
  return done;
}

void File::read_ahead() const {
#ifdef POSIX_FADV_WILLNEED
  // Thousands of files are asked for at a time, and a long read is efficient anyway.
  constexpr size_t kMost = 512 << 10;
  if (!descriptor_ || !size_) return;
  ::posix_fadvise(descriptor_->number, source_.offset, std::min(size_, kMost), POSIX_FADV_WILLNEED);
#endif
}

}  // namespace stoker
