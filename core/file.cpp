#include "file.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace stoker {
namespace {

using platform::Handle;

constexpr int64_t kSecond = 1'000'000'000;
constexpr size_t kTarBlock = 512;
// Copying so little costs next to nothing, and leaves the descriptors to larger files.
constexpr size_t kSmallFile = 16 << 10;

}  // namespace

uint64_t Source::key() const {
  if (kind == kFetched) return fetched_key;
  const uint64_t of_path = digest({reinterpret_cast<const uint8_t*>(path.data()), path.size()});
  return kind == kMember ? digest(bytes_of(std::array{offset, seal}), of_path) : of_path;
}

std::shared_ptr<Handle> FileRoom::tar(const std::string& path) {
  const std::lock_guard lock(mutex_);
  const auto found = tars_.find(path);
  return found == tars_.end() ? nullptr : found->second;
}

std::shared_ptr<Handle> FileRoom::share(const std::string& path, std::shared_ptr<Handle> tar) {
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
  handle_ = may_share ? room_->tar(source_.path) : nullptr;
  is_shared_ = handle_ != nullptr;
  if (!is_shared_) {
    handle_ = std::make_shared<Handle>(Handle::open_to_read(source_.path));
    is_shared_ = may_share && room_->admit(*handle_);
    if (is_shared_) handle_ = room_->share(source_.path, handle_);
  }
  facts_ = handle_->facts().value_or(platform::FileFacts{});
  size_ = facts_.size;
  if (source_.kind == Source::kMember) {
    const bool fits = source_.offset >= kTarBlock && source_.offset <= facts_.size &&
                      source_.length <= facts_.size - source_.offset;
    size_ = fits ? source_.length : 0;
  }
}

bool File::is_current() const {
  // A network file system answers this from what it learnt when the file was opened.
  const std::optional<platform::FileFacts> now = platform::facts_of(source_.path);
  return now && now->inode == facts_.inode && now->size == facts_.size &&
         now->modified == facts_.modified && now->changed == facts_.changed;
}

bool File::hold(size_t count) {
  if (!room_ || !handle_ || !size_) return false;
  if (is_shared_ || (count <= kSmallFile && hold_copy(count))) return true;
  return room_->admit(*handle_) || hold_copy(count);
}

bool File::hold_copy(size_t count) {
  if (!room_->take_bytes(count)) return false;
  std::unique_ptr<uint8_t[]> bytes(new (std::nothrow) uint8_t[count]);
  if (!bytes || !copy(0, {bytes.get(), count})) {
    room_->bytes_ -= count;
    return false;
  }
  handle_.reset();
  copy_ = std::move(bytes);
  contents_ = {copy_.get(), size_ = count};
  return true;
}

uint64_t File::stamp() const {
  if (source_.kind == Source::kFetched) return source_.fetched_stamp;
  // A file system's clock moves in ticks, which on some are whole seconds.
  const int64_t tick = facts_.changed % kSecond ? kSecond / 50 : 2 * kSecond;
  const int64_t now =
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  if (!size_ || (facts_.changed > now - tick && facts_.changed < now + tick)) return 0;
  const std::array<uint64_t, 4> facts{facts_.size, facts_.inode,
                                      static_cast<uint64_t>(facts_.modified),
                                      static_cast<uint64_t>(facts_.changed)};
  return digest(bytes_of(facts)) | 1;
}

Bytes File::head(size_t count, Scratch& scratch) const {
  count = std::min(count, size_);
  // Even contents are copied, because decoders may read into the slack that scratch memory has.
  if (!handle_ || source_.kind == Source::kWholeFile) {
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
  if (!handle_ || source_.kind == Source::kWholeFile) return read(offset, to) == to.size();
  std::array<uint8_t, kTarBlock> block;
  return read(source_.offset + offset, to) == to.size() &&
         read(source_.offset - kTarBlock, block) == kTarBlock && digest(block) == source_.seal;
}

size_t File::read(uint64_t offset, std::span<uint8_t> to) const {
  if (!handle_) {
    std::ranges::copy(contents_.subspan(offset, to.size()), to.begin());
    return to.size();
  }
  return handle_->read(offset, to);
}

void File::read_ahead() const {
  // Thousands of files are asked for at a time, and a long read is efficient anyway.
  constexpr size_t kMost = 512 << 10;
  if (handle_ && size_) handle_->read_ahead(source_.offset, std::min(size_, kMost));
}

}  // namespace stoker
