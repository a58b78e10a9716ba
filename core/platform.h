// All that the core asks of the operating system. platform_posix.cpp and platform_windows.cpp
// provide it, and no other file includes a system's headers. Errors are errno values everywhere.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace stoker::platform {

// What the core cannot do on this system, as clauses that a user reads.
std::vector<std::string> gaps();

// Files. A path is what Python's os.fsencode gives, and a descriptor what its os.open gives.

struct FileFacts {
  uint64_t device = 0, inode = 0, size = 0;
  // In nanoseconds since 1970: of the contents, which a program can set, and of anything, which it
  // cannot.
  int64_t modified = 0, changed = 0;
};

// Nothing unless the path leads to a regular file.
std::optional<FileFacts> facts_of(const std::string& path);

// A record's front, payload and padding.
using Parts = std::array<std::span<const uint8_t>, 3>;

// An open file, or none. Threads may read and write through one handle at once.
class Handle {
 public:
  // These never wait for a pipe's other end, and set errno if they fail. A child program inherits
  // no handle, and others may rename or delete the file meanwhile.
  static Handle open_to_read(const std::string& path);
  // It follows no link, since the folder may be open to other users.
  static Handle open_to_write(const std::string& path);
  static Handle duplicate(int descriptor);
  // The descriptor must outlive the handle.
  static Handle borrow(int descriptor);

  Handle() = default;
  Handle(Handle&& other) noexcept { swap(other); }
  Handle& operator=(Handle other) noexcept {
    swap(other);
    return *this;
  }
  ~Handle();

  explicit operator bool() const { return value_ != kNone; }
  // Nothing unless it is a regular file.
  std::optional<FileFacts> facts() const;
  // Returns how much of `to` was filled.
  size_t read(uint64_t offset, std::span<uint8_t> to) const;
  // Returns zero, or the error. Writing only some of the bytes counts as ENOSPC.
  int write(uint64_t offset, const Parts& parts) const;
  // Asks the system to fetch these bytes in the background.
  void read_ahead(uint64_t offset, size_t count) const;

  // Whether the file may stay open for long. POSIX hands out the lowest free number, so a bound on
  // the numbers leaves the rest of the process its room however many it uses. Those below `low`
  // may stay, and those from 1,024 up to `high`; the handle may be given such a number. The ones
  // in between are left for code that calls select(). Windows allows as many files, by counting.
  bool fit_within(int low, int high);

 private:
  static constexpr intptr_t kNone = -1;

  Handle(intptr_t value, bool is_owned);
  void swap(Handle& other) noexcept {
    std::swap(value_, other.value_);
    std::swap(is_owned_, other.is_owned_);
  }

  intptr_t value_ = kNone;
  bool is_owned_ = false;
};

// Mappings of files.

// Shares the pages with other processes. The offset must be a multiple of 64 KiB. The range may
// pass the file's end, but Windows cannot map such pages: there, a writable file is made sparse and
// lengthened, and the mapping of any other is shorter than asked. Throws std::system_error.
std::span<uint8_t> map_file(int descriptor, uint64_t offset, size_t length, bool is_writable);
void unmap_file(std::span<uint8_t> mapping);

enum class Use { kReading, kWriting };
// A hint that the pages of this part of a mapping are about to be used.
void prepare_pages(std::span<uint8_t> part, Use use);

// When a thread touches a page that its file has lost, `find` gets the address, in a signal
// handler. The mapping that it returns turns into private zeros and the thread carries on. If it
// returns none, the fault goes to the earlier handler. Calling this again displaces a later one.
using FindMapping = std::span<uint8_t> (*)(const uint8_t* address);
void catch_lost_pages(FindMapping find);

// Memory.

// Straight from the system, which gets it back when it is freed. Null if there is none.
uint8_t* allocate_pages(size_t size);
void free_pages(uint8_t* pages, size_t size);
// Keeps the pages that are there, perhaps at another address. On failure it returns null and leaves
// them alone, and it always fails unless `can_grow_pages`.
uint8_t* grow_pages(uint8_t* pages, size_t size, size_t new_size);
bool can_grow_pages();
// Gives freed heap memory back, where the allocator would otherwise keep it.
void trim_heap();

// Processes, threads and processors.

int64_t process_id();
// Names the calling thread, and leaves Ctrl-C and the like to threads that Python knows.
void become_background_thread();
// Whether the processor has both, and the system saves their registers.
bool has_avx2_and_fma();

}  // namespace stoker::platform
