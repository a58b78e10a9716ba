#include "recycler.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "platform.h"

namespace stoker {
namespace {

constexpr size_t kSizesPerDoubling = 8;
// Idle blocks may take this much, which spares faults where only some batches need them.
constexpr size_t kMostIdle = 2 << 20;
// Samples of mixed sizes need some blocks only now and then.
constexpr size_t kBatchesPerTrim = 8;

// Nearly equal sizes share their blocks, so that ragged samples find one too.
size_t rounded(size_t size) {
  const size_t step = std::max(std::bit_floor(size) / kSizesPerDoubling, Block::kAlignment);
  return (std::max<size_t>(size, 1) + step - 1) / step * step;
}

}  // namespace

Block Recycler::Spares::pop() {
  Block block = std::move(blocks.back());
  blocks.pop_back();
  idle = std::min(idle, blocks.size());
  return block;
}

Block Recycler::find_or_allocate(size_t size) {
  // Not a much larger one, which a sample that the user keeps would hold on to.
  const auto fitting = spares_.lower_bound(size);
  for (auto at = fitting; at != spares_.end() && at->first <= 2 * size; ++at) {
    if (!at->second.blocks.empty()) return at->second.pop();
  }
  if (!platform::can_grow_pages()) return Block(size);
  for (auto at = std::make_reverse_iterator(fitting);
       at != spares_.rend() && at->first > std::max(size / 2, Block::kLargestFromHeap); ++at) {
    if (at->second.blocks.empty()) continue;
    Block block = at->second.pop();
    block.enlarge(size);
    return block;
  }
  return Block(size);
}

std::shared_ptr<uint8_t> Recycler::take(size_t size) {
  Block taken = find_or_allocate(rounded(size));
  uint8_t* const bytes = taken.data();
  // A sample that the user keeps must not keep all the spare blocks alive.
  return {bytes, [block = std::move(taken), owner = weak_from_this()](uint8_t*) mutable {
            if (const auto self = owner.lock())
              self->spares_[block.size()].blocks.push_back(std::move(block));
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
