// Memory for single samples that is used again, because fresh pages cost more than filling them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "block.h"

namespace stoker {

// It has no lock: callers hold the GIL.
class Recycler : public std::enable_shared_from_this<Recycler> {
 public:
  // Aligned as torch's tensors are. The block comes back when the last pointer to it is gone.
  std::shared_ptr<uint8_t> take(size_t size);
  // Call it after each batch. The system gets most blocks that the last few have not used.
  void trim();

 private:
  struct Spares {
    Block pop();

    // The block that came back last is still in the processor's cache, so it goes first.
    std::vector<Block> blocks;
    // So many of the first have lain here since the last trim.
    size_t idle = 0;
  };

  Block find_or_allocate(size_t size);

  // By size.
  std::map<size_t, Spares> spares_;
  size_t batches_ = 0;
};

}  // namespace stoker
