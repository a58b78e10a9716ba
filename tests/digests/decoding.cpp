// Crops of generated JPEG files, decoded with and without seek points.
#include <stdexcept>
#include <vector>

#include "driver.h"
#include "jpeg.h"
#include "jpeg_writer.h"
#include "kernel_calls.h"

namespace stoker::digests {
namespace {

constexpr int kFiles = 16, kCrops = 6;
constexpr int kLongestSide = 500;

void decode_into(Digest& digest, Bytes file, Rect crop, SeekIndex& index, Scratch& scratch) {
  scratch.rewind();
  const std::optional<Image> image = decode_jpeg(file, parse_header(file), crop, index, scratch);
  if (!image) throw std::logic_error("a sound file was not decoded");
  digest.add(*image);
}

void check(const std::string& name, int channels, Size sampling) {
  Rng rng;
  Scratch scratch;
  Digest plain, seeking;
  int sought = 0;
  for (int number = 0; number < kFiles; ++number) {
    const JpegSettings settings{.size = rng.size(number % 4 ? kLongestSide : 20),
                                .channels = channels,
                                .sampling = sampling,
                                .restart_interval = number % 3 ? 0 : rng.integer(1, 40),
                                .coarseness = rng.integer(1, 30),
                                .detail = rng.integer(0, 1) ? 63 : rng.integer(0, 20)};
    const std::vector<uint8_t> file = random_jpeg(settings, rng);
    std::vector<uint8_t> room(file.size() / (number % 2 ? 50 : 2));
    size_t learnt = 0;
    for (int visit = 0; visit < kCrops; ++visit) {
      const Rect crop = rng.part_of(settings.size);
      SeekIndex none, index{room, learnt};
      decode_into(plain, file, crop, none, scratch);
      decode_into(seeking, file, crop, index, scratch);
      learnt = index.size;
      sought += index.sought;
    }
  }
  if (!sought) throw std::logic_error("no crop was found through seek points: " + name);
  if (seeking.value() != plain.value()) throw std::logic_error("seek points changed " + name);
  report(name, plain);
}

// Blocks around the bounds and far past them. All kernels must refuse the same, and zero them all.
void check_dct_bounds() {
  constexpr int kPairs = 40000;
  Rng rng;
  Digest digest;
  int accepted = 0;
  for (int number = 0; number < kPairs; ++number) {
    jpeg::BlockPair pair{};
    const jpeg::BlockPair steps = random_steps(number % 5 ? 1 : 1 << rng.integer(0, 14), rng);
    const int most = (1 << rng.integer(9, 15)) - 1, places = number % 2 ? 10 : jpeg::kBlockSize;
    for (int left = 1 << rng.integer(0, 5); left > 0; --left) {
      const int place = jpeg::kZigzag[rng.integer(0, places - 1)];
      const int at = place + rng.integer(0, 1) * jpeg::BlockPair::kSecond;
      pair.values[at] = rng.integer(-most, most);
    }
    // The first pairs go through every mean near the two bounds on a sample.
    if (number < 64)
      pair = {{static_cast<int16_t>((number % 2 ? 8 : -8) * jpeg::kSampleBound + number / 2 - 16)}};
    std::array<uint8_t, 2 * jpeg::kBlockSize> samples;
    if (kernels().inverse_dct(&pair, 1, steps, samples.data(), 2 * jpeg::kBlockSide)) {
      digest.add(std::span(&number, 1));
      digest.add(std::span<uint8_t>(samples));
      ++accepted;
    }
    if (pair.values != jpeg::BlockPair{}.values) throw std::logic_error("a block was not zeroed");
  }
  if (accepted < kPairs / 10 || accepted > kPairs * 9 / 10)
    throw std::logic_error("too few blocks lie on one side of the bounds");
  report("kernel inverse_dct, bounds", digest);
}

}  // namespace

void check_jpeg() {
  check_dct_bounds();
  check("jpeg, grey", 1, {1, 1});
  check("jpeg, 4:4:4", 3, {1, 1});
  check("jpeg, 4:2:2", 3, {1, 2});
  check("jpeg, 4:4:0", 3, {2, 1});
  check("jpeg, 4:2:0", 3, {2, 2});
  check("jpeg, 4:1:1", 3, {1, 4});
}

}  // namespace stoker::digests
