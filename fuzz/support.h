// What the fuzzing targets share. Each includes it once.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>

#include "digest.h"
#include "kernels.h"

namespace stoker {

// All scratch memory, which a target frees between decodes.
inline std::vector<std::unique_ptr<void, decltype(&std::free)>> taken;

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "expected: %s\n", what);
  std::abort();
}

// Linked in place of the real one, whose spare room would hide overruns from the sanitizer.
uint8_t* Scratch::take_bytes(size_t count) {
  void* bytes = nullptr;
  require(!posix_memalign(&bytes, kAlignment, count), "enough memory");
  taken.emplace_back(bytes, std::free);
  return static_cast<uint8_t*>(bytes);
}

// A trial's choices follow from its input, so a finding is just an image file.
class Choices {
 public:
  explicit Choices(unsigned seed) : random_(seed) {}
  explicit Choices(Bytes bytes) : Choices(std::accumulate(bytes.begin(), bytes.end(), 1u)) {}

  int below(size_t limit) { return random_() % limit; }

  Rect crop(Size size) { return {span(size.height), span(size.width)}; }

  void pick_kernels() {
    const std::vector<std::string> names = available_kernels();
    use_kernels(names[below(names.size())]);
  }

 private:
  Span span(int extent) {
    const int one = below(extent), other = below(4) ? below(extent) : extent - 1;
    return {std::min(one, other), std::max(one, other) + 1};
  }

  std::minstd_rand random_;
};

}  // namespace stoker
