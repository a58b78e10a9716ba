// Runs the core with the kernels named on the command line, and prints digests of what it made.
#include "driver.h"

#include <iostream>
#include <vector>

#include "kernel_calls.h"
#include "kernels.h"

namespace stoker::digests {
namespace {

uint8_t level_of(int texture, int c, int y, int x, Rng& rng) {
  if (texture == 0) return rng.word();
  if (texture == 1) return rng.word() % 2 * 255;
  return 40 + (c + 1) * (x + 2 * y) / 8 % 150 + rng.word() % 8;
}

Image empty_image(Rng& rng, Size size, int channels, Scratch& scratch) {
  if (channels == 1 || rng.integer(0, 1)) return scratch.image(channels, Rect::of(size));
  const ptrdiff_t pixel = rng.integer(3, 4), row = pixel * size.width;
  return {scratch.take<uint8_t>(row * size.height), channels, Rect::of(size), 1, row, pixel};
}

void check_twister() {
  Rng rng;
  Digest digest;
  for (size_t seed_count : {1, 63, 64, 200}) {
    for (size_t count : {1, 40, 227, 228, 700}) {
      std::vector<uint32_t> seeds(seed_count), words(seed_count * count);
      for (uint32_t& seed : seeds) seed = rng.word();
      kernels().twister(seeds.data(), seed_count, count, words.data());
      digest.add(std::span(words));
    }
  }
  report("twister", digest);
}

}  // namespace

Image random_image(Rng& rng, Size size, int channels, Scratch& scratch) {
  const Image image = empty_image(rng, size, channels, scratch);
  const int texture = rng.integer(0, 3);
  for (int c = 0; c < channels; ++c) {
    for (int y = 0; y < size.height; ++y) {
      for (int x = 0; x < size.width; ++x) {
        image.row(c, y)[x * image.column_stride] = level_of(texture, c, y, x, rng);
      }
    }
  }
  return image;
}

// Every width up to a few vectors, so that each tail is met, and some past the loops' own runs.
void check_kernels() {
  std::vector<int> widths{224, 255, 257, 500, 513, 1031};
  for (int width = 1; width <= 130; ++width) widths.push_back(width);
  Scratch scratch;
  for (const KernelCase& kernel : kernel_cases()) {
    Rng rng;
    Digest digest;
    for (int width : widths) {
      scratch.rewind();
      const Size size{rng.integer(1, width % 16 == 1 ? 70 : 5), width};
      const KernelCall call = kernel.prepare(size, rng, scratch);
      digest.add(call());
    }
    report("kernel " + kernel.name, digest);
  }
}

void report(const std::string& name, const Digest& digest) {
  std::cout << name << ": " << std::hex << digest.value() << std::endl;
}

}  // namespace stoker::digests

int main(int count, char** arguments) {
  using namespace stoker;
  if (count < 2) {
    for (const std::string& name : available_kernels()) std::cout << name << '\n';
    return 0;
  }
  use_kernels(arguments[1]);
  digests::check_kernels();
  digests::check_primitives();
  digests::check_outputs();
  digests::check_twister();
  digests::check_jpeg();
  digests::check_png();
  digests::check_platform();
}
