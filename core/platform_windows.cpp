// The platform layer on Windows 10 and later.
#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
// These need windows.h first.
#include <io.h>
#include <winioctl.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "platform.h"

#ifdef __MINGW32__
// The C runtime has it, but MinGW's headers leave it out.
extern "C" _invalid_parameter_handler _set_thread_local_invalid_parameter_handler(
    _invalid_parameter_handler);
#endif

namespace stoker::platform {
namespace {

// The calls count bytes in 32 bits.
constexpr size_t kLongestTransfer = 1 << 30;
constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// How many handles the core owns.
std::atomic<int> owned_handles;

struct Close {
  void operator()(HANDLE handle) const { CloseHandle(handle); }
};
using KernelObject = std::unique_ptr<void, Close>;

HANDLE native(intptr_t value) { return reinterpret_cast<HANDLE>(value); }

int last_error() {
  switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_DELETE_PENDING:
      return ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
      return EACCES;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL:
    case ERROR_DISK_QUOTA_EXCEEDED:
      return ENOSPC;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT:
      return ENOMEM;
    case ERROR_WRITE_PROTECT:
      return EROFS;
    case ERROR_INVALID_HANDLE:
      return EBADF;
    case ERROR_INVALID_PARAMETER:
    case ERROR_MAPPED_ALIGNMENT:
      return EINVAL;
    default:
      return EIO;
  }
}

[[noreturn]] void fail(int error) { throw std::system_error(error, std::generic_category()); }

// From UTF-8 in which lone surrogates may stand, as they may in a file's name. The system's
// converter would replace those. Empty if the bytes are not such text.
std::wstring widened(const std::string& path) {
  std::wstring wide;
  wide.reserve(path.size());
  for (size_t at = 0; at < path.size();) {
    const auto first = static_cast<uint8_t>(path[at++]);
    const int more = first < 0x80 ? 0 : first < 0xE0 ? 1 : first < 0xF0 ? 2 : 3;
    uint32_t point = more ? first & 0x3F >> more : first;
    for (int i = 0; i < more; ++i, ++at) {
      if (at == path.size() || (path[at] & 0xC0) != 0x80) return {};
      point = point << 6 | (path[at] & 0x3F);
    }
    constexpr uint32_t kLeast[] = {1, 0x80, 0x800, 0x10000};
    if ((more && (first < 0xC0 || first > 0xF4)) || point < kLeast[more] || point > 0x10FFFF) {
      return {};
    }
    if (point > 0xFFFF) {
      wide += static_cast<wchar_t>(0xD800 | (point - 0x10000) >> 10);
      point = 0xDC00 | (point & 0x3FF);
    }
    wide += static_cast<wchar_t>(point);
  }
  return wide;
}

// A long path needs a prefix, which also stops the system from resolving ".." and forward slashes.
std::wstring system_path(const std::string& path) {
  const std::wstring given = widened(path);
  if (given.starts_with(LR"(\\?\)") || given.starts_with(LR"(\\.\)")) return given;
  const DWORD room = GetFullPathNameW(given.c_str(), 0, nullptr, nullptr);
  if (room <= MAX_PATH) return given;
  std::wstring full(room, L'\0');
  const DWORD length = GetFullPathNameW(given.c_str(), room, full.data(), nullptr);
  if (!length || length >= room) return given;
  full.resize(length);
  if (full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

// Without FILE_FLAG_OVERLAPPED, the threads that share a tar would read it one at a time.
intptr_t open_file(const std::string& path, DWORD access, DWORD flags) {
  const HANDLE handle = CreateFileW(system_path(path).c_str(), access, kShareAll, nullptr,
                                    OPEN_EXISTING, flags | FILE_FLAG_OVERLAPPED, nullptr);
  if (handle == INVALID_HANDLE_VALUE) errno = last_error();
  return reinterpret_cast<intptr_t>(handle);
}

// The C runtime would end the process for a descriptor that is not open.
HANDLE handle_of(int descriptor) {
  const auto earlier = _set_thread_local_invalid_parameter_handler(
      [](const wchar_t*, const wchar_t*, const wchar_t*, unsigned, uintptr_t) {});
  const intptr_t value = _get_osfhandle(descriptor);
  _set_thread_local_invalid_parameter_handler(earlier);
  return value < 0 ? INVALID_HANDLE_VALUE : native(value);
}

uint64_t joined(DWORD high, DWORD low) { return static_cast<uint64_t>(high) << 32 | low; }

// Windows counts in 100 ns from 1601.
int64_t nanoseconds(LARGE_INTEGER time) {
  constexpr uint64_t kStartOf1970 = 116'444'736'000'000'000;
  return (time.QuadPart - kStartOf1970) * 100;
}

std::optional<FileFacts> facts_of_handle(HANDLE handle) {
  BY_HANDLE_FILE_INFORMATION file;
  FILE_BASIC_INFO times;
  if (GetFileType(handle) != FILE_TYPE_DISK || !GetFileInformationByHandle(handle, &file) ||
      !GetFileInformationByHandleEx(handle, FileBasicInfo, &times, sizeof times) ||
      (file.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY)) {
    return std::nullopt;
  }
  // FAT keeps no time of change.
  const LARGE_INTEGER changed = times.ChangeTime.QuadPart ? times.ChangeTime : times.LastWriteTime;
  return FileFacts{file.dwVolumeSerialNumber, joined(file.nFileIndexHigh, file.nFileIndexLow),
                   joined(file.nFileSizeHigh, file.nFileSizeLow), nanoseconds(times.LastWriteTime),
                   nanoseconds(changed)};
}

// Runs a call that takes an OVERLAPPED to its end. Returns the bytes moved, or nothing on failure.
template <typename Call>
std::optional<DWORD> complete(HANDLE handle, uint64_t offset, Call call) {
  // Waiting for the handle instead would also wake for another thread's call.
  thread_local const KernelObject event(CreateEventW(nullptr, TRUE, FALSE, nullptr));
  if (!event) return std::nullopt;
  OVERLAPPED request{};
  request.Offset = static_cast<DWORD>(offset);
  request.OffsetHigh = static_cast<DWORD>(offset >> 32);
  request.hEvent = event.get();
  DWORD moved = 0;
  if (!call(&request) && GetLastError() != ERROR_IO_PENDING) return std::nullopt;
  if (!GetOverlappedResult(handle, &request, &moved, TRUE)) return std::nullopt;
  return moved;
}

bool is_remote(HANDLE handle) {
  FILE_REMOTE_PROTOCOL_INFO protocol;
  return GetFileInformationByHandleEx(handle, FileRemoteProtocolInfo, &protocol, sizeof protocol);
}

bool make_sparse(HANDLE handle) {
  const auto call = [&](OVERLAPPED* request) {
    DWORD unused;
    return DeviceIoControl(handle, FSCTL_SET_SPARSE, nullptr, 0, nullptr, 0, &unused, request);
  };
  return complete(handle, 0, call).has_value();
}

}  // namespace

std::vector<std::string> gaps() {
  return {"files are not read ahead", "a cache needs a local drive with sparse files, such as NTFS",
          "unplugging the drive of a cache that is in use ends the process"};
}

std::optional<FileFacts> facts_of(const std::string& path) {
  const HANDLE handle = native(open_file(path, FILE_READ_ATTRIBUTES, 0));
  if (handle == INVALID_HANDLE_VALUE) return std::nullopt;
  return facts_of_handle(KernelObject(handle).get());
}

Handle Handle::open_to_read(const std::string& path) {
  return {open_file(path, GENERIC_READ, 0), true};
}

// Of a link, this opens the link itself, whose facts are not those of the file that it names.
Handle Handle::open_to_write(const std::string& path) {
  return {open_file(path, GENERIC_WRITE | FILE_READ_ATTRIBUTES, FILE_FLAG_OPEN_REPARSE_POINT),
          true};
}

Handle Handle::duplicate(int descriptor) {
  const HANDLE process = GetCurrentProcess(), original = handle_of(descriptor);
  // The invalid handle has the value of the current process's, so it could be duplicated.
  if (original == INVALID_HANDLE_VALUE) return {};
  HANDLE copy;
  if (DuplicateHandle(process, original, process, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS)) {
    return {reinterpret_cast<intptr_t>(copy), true};
  }
  errno = last_error();
  return {};
}

Handle Handle::borrow(int descriptor) {
  return {reinterpret_cast<intptr_t>(handle_of(descriptor)), false};
}

Handle::Handle(intptr_t value, bool is_owned) : value_(value), is_owned_(is_owned && *this) {
  if (is_owned_) ++owned_handles;
}

Handle::~Handle() {
  if (!is_owned_) return;
  CloseHandle(native(value_));
  --owned_handles;
}

std::optional<FileFacts> Handle::facts() const {
  return *this ? facts_of_handle(native(value_)) : std::nullopt;
}

size_t Handle::read(uint64_t offset, std::span<uint8_t> to) const {
  size_t done = 0;
  while (*this && done < to.size()) {
    const auto count = static_cast<DWORD>(std::min(to.size() - done, kLongestTransfer));
    const auto got = complete(native(value_), offset + done, [&](OVERLAPPED* request) {
      return ReadFile(native(value_), &to[done], count, nullptr, request);
    });
    if (!got || !*got) break;
    done += *got;
  }
  return done;
}

int Handle::write(uint64_t offset, const Parts& parts) const {
  if (!*this) return EBADF;
  for (std::span<const uint8_t> rest : parts) {
    while (!rest.empty()) {
      const auto count = static_cast<DWORD>(std::min(rest.size(), kLongestTransfer));
      const auto written = complete(native(value_), offset, [&](OVERLAPPED* request) {
        return WriteFile(native(value_), rest.data(), count, nullptr, request);
      });
      if (!written) return last_error();
      if (*written != count) return ENOSPC;
      rest = rest.subspan(count);
      offset += count;
    }
  }
  return 0;
}

// Windows has no such hint for a file that is not mapped.
void Handle::read_ahead(uint64_t, size_t) const {}

bool Handle::fit_within(int low, int high) {
  constexpr int kSelectable = 1024;
  return *this && owned_handles <= low + std::max(high - kSelectable, 0);
}

std::span<uint8_t> map_file(int descriptor, uint64_t offset, size_t length, bool is_writable) {
  const HANDLE file = handle_of(descriptor);
  const auto facts = file == INVALID_HANDLE_VALUE ? std::nullopt : facts_of_handle(file);
  if (!facts) fail(EBADF);
  // The mapping of a remote file need not show what is written, and a lost connection is a fault.
  if (is_remote(file)) fail(ENOTSUP);
  if (!is_writable)
    length = std::min<uint64_t>(length, facts->size - std::min(offset, facts->size));
  const uint64_t end = offset + length;
  if (!length || end < offset) fail(EINVAL);
  // Otherwise the whole length would take room on the disk at once.
  if (end > facts->size && !make_sparse(file)) fail(ENOTSUP);
  const KernelObject section(
      CreateFileMappingW(file, nullptr, is_writable ? PAGE_READWRITE : PAGE_READONLY,
                         static_cast<DWORD>(end >> 32), static_cast<DWORD>(end), nullptr));
  if (!section) fail(last_error());
  void* const address =
      MapViewOfFile(section.get(), is_writable ? FILE_MAP_WRITE : FILE_MAP_READ,
                    static_cast<DWORD>(offset >> 32), static_cast<DWORD>(offset), length);
  if (!address) fail(last_error());
  return {static_cast<uint8_t*>(address), length};
}

void unmap_file(std::span<uint8_t> mapping) { UnmapViewOfFile(mapping.data()); }

void prepare_pages(std::span<uint8_t> part, Use use) {
  if (use != Use::kReading || part.empty()) return;
  WIN32_MEMORY_RANGE_ENTRY range{part.data(), part.size()};
  PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
}

// Windows lets nobody shorten a file that is mapped.
void catch_lost_pages(FindMapping) {}

uint8_t* allocate_pages(size_t size) {
  return static_cast<uint8_t*>(
      VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

void free_pages(uint8_t* pages, size_t) { VirtualFree(pages, 0, MEM_RELEASE); }

uint8_t* grow_pages(uint8_t*, size_t, size_t) { return nullptr; }

bool can_grow_pages() { return false; }

// All threads share one heap, which returns free pages by itself.
void trim_heap() {}

int64_t process_id() { return GetCurrentProcessId(); }

// Ctrl-C comes on a thread of its own, so only the name is left. Early Windows 10 lacks that call.
void become_background_thread() {
  using SetName = HRESULT(WINAPI*)(HANDLE, PCWSTR);
  const FARPROC found = GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "SetThreadDescription");
  if (!found) return;
  reinterpret_cast<SetName>(reinterpret_cast<void*>(found))(GetCurrentThread(), L"stoker");
}

}  // namespace stoker::platform

#endif
