// The platform layer on Linux and macOS.
#ifndef _WIN32

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "platform.h"

namespace stoker::platform {
namespace {

// macOS refuses a read of 2 GiB or more.
constexpr size_t kLongestRead = 1 << 30;

int64_t nanoseconds(timespec time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

std::optional<FileFacts> facts_in(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) return std::nullopt;
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
  const timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
  return FileFacts{static_cast<uint64_t>(status.st_dev), status.st_ino,
                   static_cast<uint64_t>(status.st_size), nanoseconds(modified),
                   nanoseconds(changed)};
}

void advise(std::span<uint8_t> part, int advice) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  const size_t before = reinterpret_cast<uintptr_t>(part.data()) % page;
  madvise(part.data() - before, before + part.size(), advice);
}

std::atomic<FindMapping> find_mapping;
struct sigaction displaced;
std::atomic<bool> has_passed_on;

bool replace_with_zeros(std::span<uint8_t> mapping) {
  return !mapping.empty() &&
         mmap(mapping.data(), mapping.size(), PROT_READ | PROT_WRITE,
              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

void on_bus_error(int number, siginfo_t* info, void*) {
  const bool is_fault = info->si_code > 0 && info->si_code != SI_USER;
  const auto* address = static_cast<const uint8_t*>(info->si_addr);
  if (is_fault && replace_with_zeros(find_mapping.load()(address))) return;
  // The displaced handler may hand the signal back, and that must not go on for ever.
  if (has_passed_on.exchange(true)) {
    std::signal(number, SIG_DFL);
  } else {
    sigaction(number, &displaced, nullptr);
  }
  // A fault repeats by itself.
  if (!is_fault) std::raise(number);
}

}  // namespace

std::vector<std::string> gaps() { return {}; }

std::optional<FileFacts> facts_of(const std::string& path) {
  struct stat status;
  return stat(path.c_str(), &status) == 0 ? facts_in(status) : std::nullopt;
}

// O_NONBLOCK keeps a named pipe from holding a thread for ever; regular files ignore it.
Handle Handle::open_to_read(const std::string& path) {
  return {open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), true};
}

Handle Handle::open_to_write(const std::string& path) {
  return {open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK), true};
}

Handle Handle::duplicate(int descriptor) { return {fcntl(descriptor, F_DUPFD_CLOEXEC, 0), true}; }

Handle Handle::borrow(int descriptor) { return {descriptor, false}; }

Handle::Handle(intptr_t value, bool is_owned) : value_(value), is_owned_(is_owned && *this) {}

Handle::~Handle() {
  if (is_owned_) close(value_);
}

std::optional<FileFacts> Handle::facts() const {
  struct stat status;
  return fstat(value_, &status) == 0 ? facts_in(status) : std::nullopt;
}

size_t Handle::read(uint64_t offset, std::span<uint8_t> to) const {
  size_t done = 0;
  while (done < to.size()) {
    const size_t count = std::min(to.size() - done, kLongestRead);
    const ssize_t got = pread(value_, &to[done], count, offset + done);
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      break;
    }
  }
  return done;
}

int Handle::write(uint64_t offset, const Parts& parts) const {
  std::array<iovec, std::tuple_size_v<Parts>> vectors;
  size_t total = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    vectors[i] = {const_cast<uint8_t*>(parts[i].data()), parts[i].size()};
    total += parts[i].size();
  }
  const ssize_t written = pwritev(value_, vectors.data(), vectors.size(), offset);
  if (written < 0) return errno;
  return static_cast<size_t>(written) == total ? 0 : ENOSPC;
}

void Handle::read_ahead(uint64_t offset, size_t count) const {
#ifdef __APPLE__
  radvisory range{static_cast<off_t>(offset), static_cast<int>(std::min(count, kLongestRead))};
  fcntl(value_, F_RDADVISE, &range);
#else
  posix_fadvise(value_, offset, count, POSIX_FADV_WILLNEED);
#endif
}

bool Handle::fit_within(int low, int high) {
  if (!*this) return false;
  if (value_ < low) return true;
  if (value_ < FD_SETSIZE && high > FD_SETSIZE) {
    if (Handle moved{fcntl(value_, F_DUPFD_CLOEXEC, FD_SETSIZE), true}) swap(moved);
  }
  return value_ >= FD_SETSIZE && value_ < high;
}

std::span<uint8_t> map_file(int descriptor, uint64_t offset, size_t length, bool is_writable) {
  void* const address = mmap(nullptr, length, PROT_READ | (is_writable ? PROT_WRITE : 0),
                             MAP_SHARED, descriptor, offset);
  if (address == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  const std::span mapping(static_cast<uint8_t*>(address), length);
#ifdef MADV_DONTDUMP
  advise(mapping, MADV_DONTDUMP);
#endif
  return mapping;
}

void unmap_file(std::span<uint8_t> mapping) { munmap(mapping.data(), mapping.size()); }

void prepare_pages(std::span<uint8_t> part, Use use) {
  if (use == Use::kReading) advise(part, MADV_WILLNEED);
#ifdef MADV_POPULATE_WRITE
  if (use == Use::kWriting) advise(part, MADV_POPULATE_WRITE);
#endif
}

void catch_lost_pages(FindMapping find) {
  struct sigaction current, ours{};
  sigaction(SIGBUS, nullptr, &current);
  if ((current.sa_flags & SA_SIGINFO) && current.sa_sigaction == on_bus_error) return;
  find_mapping = find;
  displaced = current;
  has_passed_on = false;
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &ours, nullptr);
}

uint8_t* allocate_pages(size_t size) {
  void* const pages =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? nullptr : static_cast<uint8_t*>(pages);
}

void free_pages(uint8_t* pages, size_t size) { munmap(pages, size); }

#ifdef MREMAP_MAYMOVE

uint8_t* grow_pages(uint8_t* pages, size_t size, size_t new_size) {
  void* const grown = mremap(pages, size, new_size, MREMAP_MAYMOVE);
  return grown == MAP_FAILED ? nullptr : static_cast<uint8_t*>(grown);
}

bool can_grow_pages() { return true; }

#else

uint8_t* grow_pages(uint8_t*, size_t, size_t) { return nullptr; }

bool can_grow_pages() { return false; }

#endif

// glibc keeps what each thread has freed for that thread.
void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

int64_t process_id() { return getpid(); }

void become_background_thread() {
  sigset_t signals;
  sigfillset(&signals);
  for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&signals, fault);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
#if defined(__APPLE__)
  pthread_setname_np("stoker");
#elif defined(__linux__)
  pthread_setname_np(pthread_self(), "stoker");
#endif
}

}  // namespace stoker::platform

#endif
