#include "mapping.h"

#include <array>
#include <atomic>
#include <cerrno>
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

std::span<uint8_t> mark_lost(const uint8_t* address) {
  for (Guarded& mapping : guarded_mappings) {
    uint8_t* begin = mapping.begin;
    if (!begin || address < begin || address >= begin + mapping.length) continue;
    mapping.is_lost = true;
    return {begin, mapping.length.load()};
  }
  return {};
}

}  // namespace

Mapping::Mapping(int descriptor, uint64_t offset, size_t length, bool writable, bool guarded)
    : bytes_(platform::map_file(descriptor, offset, length, writable)) {
  if (!guarded) return;
  for (Guarded& place : guarded_mappings) {
    if (uint8_t* unused = nullptr; !place.begin.compare_exchange_strong(unused, data())) continue;
    place.is_lost = false;
    place.length = bytes_.size();
    guarded_ = &place;
    renew_guard();
    return;
  }
  platform::unmap_file(bytes_);
  throw std::system_error(EMFILE, std::generic_category());
}

Mapping::~Mapping() {
  if (guarded_) {
    guarded_->length = 0;
    guarded_->begin = nullptr;
  }
  platform::unmap_file(bytes_);
}

bool Mapping::is_lost() const { return guarded_ && guarded_->is_lost; }

void Mapping::prepare(size_t offset, size_t count, platform::Use use) const {
  platform::prepare_pages(bytes_.subspan(offset, count), use);
}

void Mapping::renew_guard() const {
  if (guarded_) platform::catch_lost_pages(mark_lost);
}

}  // namespace stoker
