// Memory for single samples that is used again, because fresh pages cost more than filling them.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <vector>

namespace stoker {

// It keeps little more than was ever in use at once. It has no lock: callers hold the GIL.
class Recycler : public std::enable_shared_from_this<Recycler> {
 public:
  // Aligned as torch's tensors are. The block comes back when the last pointer to it is gone.
  std::shared_ptr<uint8_t> take(size_t size);

 private:
  struct Free {
    void operator()(uint8_t* bytes) const { std::free(bytes); }
  };
  using Block = std::unique_ptr<uint8_t, Free>;

  Block find_or_allocate(size_t size);

  // By size. The block that came back last is still in the processor's cache, so it goes first.
  std::map<size_t, std::vector<Block>> spare_;
  size_t spare_bytes_ = 0, used_bytes_ = 0, most_used_ = 0;
};

}  // namespace stoker
