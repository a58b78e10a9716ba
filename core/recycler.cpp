#include "recycler.h"

#include <algorithm>
#include <bit>

namespace stoker {
namespace {

constexpr size_t kAlignment = 64, kSizesPerDoubling = 8, kLargestKept = 64 << 20;

// Nearly equal sizes share their blocks, so that ragged samples find one too.
size_t rounded(size_t size) {
  const size_t step = std::max(std::bit_floor(size) / kSizesPerDoubling, kAlignment);
  return (std::max<size_t>(size, 1) + step - 1) / step * step;
}

}  // namespace

Recycler::Block Recycler::find_or_allocate(size_t size) {
  if (std::vector<Block>& alike = spare_[size]; !alike.empty()) {
    Block block = std::move(alike.back());
    alike.pop_back();
    spare_bytes_ -= size;
    return block;
  }
  most_used_ = std::max(most_used_, used_bytes_ + size);
  for (auto& [other, blocks] : spare_) {
    while (!blocks.empty() && used_bytes_ + size + spare_bytes_ > most_used_ + most_used_ / 4) {
      blocks.pop_back();
      spare_bytes_ -= other;
    }
  }
  Block block(static_cast<uint8_t*>(std::aligned_alloc(kAlignment, size)));
  if (!block) throw std::bad_alloc();
  return block;
}

std::shared_ptr<uint8_t> Recycler::take(size_t size) {
  size = rounded(size);
  uint8_t* const bytes = find_or_allocate(size).release();
  used_bytes_ += size;
  // A sample that the user keeps must not keep all the spare blocks alive.
  return {bytes, [size, owner = weak_from_this()](uint8_t* returned) {
            Block block(returned);
            const std::shared_ptr<Recycler> self = owner.lock();
            if (!self) return;
            self->used_bytes_ -= size;
            if (size > kLargestKept) return;
            self->spare_[size].push_back(std::move(block));
            self->spare_bytes_ += size;
          }};
}

}  // namespace stoker
