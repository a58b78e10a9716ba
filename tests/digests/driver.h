// Seeded inputs and digests of outputs, which must be the same on every processor.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <string>

#include "image.h"

namespace stoker::digests {

// Compilers differ in the order in which they evaluate arguments, so an expression may draw twice
// only inside braces.
class Rng {
 public:
  uint32_t word() { return engine_(); }
  // Both ends are included.
  int integer(int lowest, int highest) { return lowest + word() % (highest - lowest + 1); }
  double real(double lowest, double highest) {
    return lowest + (highest - lowest) * (word() / 0x1p32);
  }
  Size size(int longest) { return {integer(1, longest), integer(1, longest)}; }
  Rect part_of(Size size) { return {part_of(size.height), part_of(size.width)}; }

 private:
  Span part_of(int extent) {
    if (integer(0, 2) == 0) return {0, extent};
    const int begin = integer(0, extent - 1);
    return {begin, integer(begin + 1, extent)};
  }

  std::mt19937 engine_;
};

// FNV-1a.
class Digest {
 public:
  template <typename T>
  void add(std::span<T> items) {
    for (std::byte byte : std::as_bytes(items)) add_byte(static_cast<uint8_t>(byte));
  }
  void add(const Image& image) {
    for (int c = 0; c < image.channels; ++c) {
      for (int y = 0; y < image.height(); ++y) {
        for (int x = 0; x < image.width(); ++x) add_byte(image.row(c, y)[x * image.column_stride]);
      }
    }
  }
  uint64_t value() const { return value_; }

 private:
  void add_byte(uint8_t byte) { value_ = (value_ ^ byte) * 0x100000001b3; }

  uint64_t value_ = 0xcbf29ce484222325;
};

// Noise, a gradient or black and white, in one of the layouts that the core is given.
Image random_image(Rng& rng, Size size, int channels, Scratch& scratch);

// Prints one line, which must be the same on every platform and with every set of kernels.
void report(const std::string& name, const Digest& digest);

void check_kernels();
void check_primitives();
void check_outputs();
void check_jpeg();
void check_png();
void check_platform();

}  // namespace stoker::digests
