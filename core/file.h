// Reading files. Failures are not explained here: Python opens the file again and raises.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "digest.h"
#include "image.h"
#include "platform.h"

namespace stoker {

// Where a sample's encoded bytes are.
struct Source {
  enum Kind : uint8_t { kWholeFile, kMember, kFetched };

  Kind kind = kWholeFile;
  std::string path{};
  // A member of a tar: where its contents lie, and the digest of the header block before them.
  uint64_t offset = 0, length = 0, seal = 0;
  // What Python fetches: how the stores know it, and its bytes, which must outlive the job.
  uint64_t fetched_key = 0, fetched_stamp = 0;
  Bytes fetched{};

  uint64_t key() const;
};

// What one pass may spend on holding files between reading their headers and decoding them.
class FileRoom {
 public:
  // `low` and `high` bound the open files, as in Handle::fit_within, and `bytes` the copies.
  FileRoom(int low, int high, size_t bytes) : low_(low), high_(high), most_bytes_(bytes) {}

  // Not while any thread may be opening a file.
  void close_tars() { tars_.clear(); }

 private:
  friend class File;

  // Whether it may stay open.
  bool admit(platform::Handle& handle) const { return handle.fit_within(low_, high_); }
  bool take_bytes(size_t count);
  // Null unless the tar is open already.
  std::shared_ptr<platform::Handle> tar(const std::string& path);
  // Returns another thread's handle if that came first.
  std::shared_ptr<platform::Handle> share(const std::string& path,
                                          std::shared_ptr<platform::Handle> tar);

  int low_, high_;
  size_t most_bytes_;
  std::atomic<size_t> bytes_ = 0;
  std::mutex mutex_;
  // All the members of a tar share its handle.
  std::unordered_map<std::string, std::shared_ptr<platform::Handle>> tars_;
};

class File {
 public:
  // The source and the room must outlive the file.
  explicit File(const Source& source, FileRoom* room = nullptr);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  // Zero for anything but a regular file that could be opened.
  size_t size() const { return size_; }
  // Changes when the file does. Zero if it changed so lately that another change might not show.
  uint64_t stamp() const;
  // Whether the path still leads to this file, unchanged since it was opened.
  bool is_current() const;
  // The first `count` bytes, or as many of them as could be read. None of a member that has moved.
  Bytes head(size_t count, Scratch& scratch) const;
  // Whether all of `to` could be filled with the bytes from `offset` on.
  bool copy(uint64_t offset, std::span<uint8_t> to) const;
  // Asks the system to fetch the file while earlier ones are being decoded.
  void read_ahead() const;

  // Whether the room allows keeping the file: open, or else as a copy of its first `count` bytes.
  bool hold(size_t count);
  bool is_shared() const { return is_shared_; }

 private:
  void open(bool may_share);
  size_t read(uint64_t offset, std::span<uint8_t> to) const;
  bool hold_copy(size_t count);

  const Source& source_;
  FileRoom* room_;
  std::shared_ptr<platform::Handle> handle_;
  bool is_shared_ = false;
  // Without a handle: what was fetched, or the copy.
  Bytes contents_;
  std::unique_ptr<uint8_t[]> copy_;
  size_t size_ = 0;
  // These are the tar's, for a member.
  platform::FileFacts facts_;
};

}  // namespace stoker
