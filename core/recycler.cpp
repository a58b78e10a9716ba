#include "recycler.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <new>

#include "platform.h"

namespace stoker {
namespace {

constexpr size_t kAlignment = 64, kSizesPerDoubling = 8;
// malloc could hold on to a larger block that is freed, so those come from the system.
constexpr size_t kLargestFromHeap = 256 << 10;
// Idle blocks may take this much, which spares faults where only some batches need them.
constexpr size_t kMostIdle = 2 << 20;
// Samples of mixed sizes need some blocks only now and then.
constexpr size_t kBatchesPerTrim = 8;

// Nearly equal sizes share their blocks, so that ragged samples find one too.
size_t rounded(size_t size) {
  const size_t step = std::max(std::bit_floor(size) / kSizesPerDoubling, kAlignment);
  return (std::max<size_t>(size, 1) + step - 1) / step * step;
}

}  // namespace

void Recycler::Release::operator()(uint8_t* bytes) const {
  if (size <= kLargestFromHeap) return operator delete(bytes, std::align_val_t{kAlignment});
  platform::free_pages(bytes, size);
}

Recycler::Block Recycler::Spares::pop() {
  Block block = std::move(blocks.back());
  blocks.pop_back();
  idle = std::min(idle, blocks.size());
  return block;
}

Recycler::Block Recycler::enlarge_spare(size_t size) {
  if (!platform::can_grow_pages()) return {nullptr, Release{0}};
  for (auto at = std::make_reverse_iterator(spares_.lower_bound(size));
       at != spares_.rend() && at->first > std::max(size / 2, kLargestFromHeap); ++at) {
    if (at->second.blocks.empty()) continue;
    Block block = at->second.pop();
    uint8_t* const bytes = platform::grow_pages(block.get(), at->first, size);
    if (!bytes) break;
    block.release();
    return {bytes, Release{size}};
  }
  return {nullptr, Release{0}};
}

Recycler::Block Recycler::find_or_allocate(size_t size) {
  // Not a much larger one, which a sample that the user keeps would hold on to.
  for (auto at = spares_.lower_bound(size); at != spares_.end() && at->first <= 2 * size; ++at) {
    if (!at->second.blocks.empty()) return at->second.pop();
  }
  if (Block block = enlarge_spare(size)) return block;
  void* const bytes = size <= kLargestFromHeap ? operator new(size, std::align_val_t{kAlignment})
                                               : platform::allocate_pages(size);
  if (!bytes) throw std::bad_alloc();
  return {static_cast<uint8_t*>(bytes), Release{size}};
}

std::shared_ptr<uint8_t> Recycler::take(size_t size) {
  Block taken = find_or_allocate(rounded(size));
  const Release release = taken.get_deleter();
  // A sample that the user keeps must not keep all the spare blocks alive.
  return {taken.release(), [release, owner = weak_from_this()](uint8_t* bytes) {
            Block block(bytes, release);
            if (const auto self = owner.lock())
              self->spares_[release.size].blocks.push_back(std::move(block));
          }};
}

void Recycler::trim() {
  if (++batches_ % kBatchesPerTrim) return;
  size_t room = kMostIdle;
  for (auto& [size, spares] : spares_) {
    const size_t kept = std::min(spares.idle, room / size);
    room -= kept * size;
    spares.blocks.erase(spares.blocks.begin(), spares.blocks.begin() + (spares.idle - kept));
    spares.idle = spares.blocks.size();
  }
}

}  // namespace stoker
