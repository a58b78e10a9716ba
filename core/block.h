// Uninitialised memory that goes back to the system when it is freed, if it is large.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#include "platform.h"

namespace stoker {

class Block {
 public:
  // As torch's tensors are aligned.
  static constexpr size_t kAlignment = 64;
  // malloc could hold on to a larger block that is freed, so those come from the system.
  static constexpr size_t kLargestFromHeap = 256 << 10;

  Block() : Block(nullptr, 0) {}
  explicit Block(size_t size) : Block(allocate(size), size) {}

  uint8_t* data() const { return bytes_.get(); }
  size_t size() const { return bytes_ ? bytes_.get_deleter().size : 0; }

  // Loses the contents. Where the system allows it, the pages stay, and so need no faults.
  void enlarge(size_t new_size) {
    const bool has_pages = !is_from_heap(size());
    if (uint8_t* grown = has_pages ? platform::grow_pages(data(), size(), new_size) : nullptr) {
      bytes_.release();
      *this = Block(grown, new_size);
      return;
    }
    bytes_.reset();
    *this = Block(new_size);
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  // The sanitizer sees overruns only on the heap.
  static bool is_from_heap(size_t) { return true; }
#else
  static bool is_from_heap(size_t size) { return size <= kLargestFromHeap; }
#endif

  struct Release {
    size_t size;
    void operator()(uint8_t* bytes) const {
      if (is_from_heap(size)) return operator delete(bytes, std::align_val_t{kAlignment});
      platform::free_pages(bytes, size);
    }
  };

  Block(uint8_t* bytes, size_t size) : bytes_(bytes, Release{size}) {}

  static uint8_t* allocate(size_t size) {
    void* const bytes = is_from_heap(size) ? operator new(size, std::align_val_t{kAlignment})
                                           : platform::allocate_pages(size);
    if (!bytes) throw std::bad_alloc();
    return static_cast<uint8_t*>(bytes);
  }

  std::unique_ptr<uint8_t, Release> bytes_;
};

}  // namespace stoker
