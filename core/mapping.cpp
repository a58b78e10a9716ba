#include "mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace stoker {

struct Guarded {
  std::atomic<uint8_t*> begin;
  std::atomic<size_t> length;
  std::atomic<bool> is_lost;
};

namespace {

// A signal handler may take no lock, hence a fixed table. Linux allows no more mappings by default.
std::array<Guarded, 65536> guarded_mappings;
struct sigaction displaced;
std::atomic<bool> has_passed_on;

bool replace_with_zeros(const uint8_t* address) {
  for (Guarded& mapping : guarded_mappings) {
    uint8_t* begin = mapping.begin;
    if (!begin || address < begin || address >= begin + mapping.length) continue;
    mapping.is_lost = true;
    return mmap(begin, mapping.length, PROT_READ | PROT_WRITE,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* info, void*) {
  const bool is_fault = info->si_code > 0;
  if (is_fault && replace_with_zeros(static_cast<uint8_t*>(info->si_addr))) return;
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

Mapping::Mapping(int descriptor, uint64_t offset, size_t length, bool writable, bool guarded)
    : length_(length) {
  void* address = mmap(nullptr, length, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED,
                       descriptor, offset);
  if (address == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  data_ = static_cast<uint8_t*>(address);
#ifdef MADV_DONTDUMP
  advise(0, length, MADV_DONTDUMP);
#endif
  if (!guarded) return;
  for (Guarded& place : guarded_mappings) {
    if (uint8_t* unused = nullptr; !place.begin.compare_exchange_strong(unused, data_)) continue;
    place.is_lost = false;
    place.length = length;
    guarded_ = &place;
    renew_guard();
    return;
  }
  munmap(data_, length_);
  throw std::system_error(EMFILE, std::generic_category());
}

Mapping::~Mapping() {
  if (guarded_) {
    guarded_->length = 0;
    guarded_->begin = nullptr;
  }
  munmap(data_, length_);
}

bool Mapping::is_lost() const { return guarded_ && guarded_->is_lost; }

void Mapping::advise(size_t offset, size_t count, int advice) const {
  static const size_t page = sysconf(_SC_PAGESIZE);
  madvise(data_ + offset / page * page, offset % page + count, advice);
}

void Mapping::renew_guard() {
  struct sigaction current, ours{};
  sigaction(SIGBUS, nullptr, &current);
  if ((current.sa_flags & SA_SIGINFO) && current.sa_sigaction == on_bus_error) return;
  displaced = current;
  has_passed_on = false;
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &ours, nullptr);
}

}  // namespace stoker
