// Writing bytes and floats, in each layout, and painting over floats.
#include <vector>

#include "driver.h"
#include "output.h"
#include "primitive.h"

namespace stoker::digests {
namespace {

constexpr int kCases = 200;
constexpr int kLongestSide = 100;

Output byte_output(Rng& rng, bool interleaved) {
  std::vector<uint8_t> table(rng.integer(0, 1) * kMaxChannels * kLevels);
  for (uint8_t& entry : table) entry = rng.word();
  return {kMaxChannels, interleaved, table};
}

// ToTensor and Normalize. A formula that does not give the table makes the kernels look it up.
Output float_output(Rng& rng, bool interleaved) {
  std::vector<float> table;
  std::vector<Formula> formulas;
  for (int c = 0; c < kMaxChannels; ++c) {
    const float mean = rng.real(0, 1), deviation = rng.real(0.1, 1);
    for (int level = 0; level < kLevels; ++level)
      table.push_back((level / 255.f - mean) / deviation);
    formulas.push_back({rng.integer(0, 3) ? 1 / 255.0 : 1, mean, deviation});
  }
  return {interleaved, table, formulas};
}

void paint(const Output& output, Size size, Rng& rng, uint8_t* to) {
  const Rect box = rng.part_of(size);
  const double values[] = {rng.real(-3, 3), rng.real(-3, 3), rng.real(-3, 3)};
  output.paint(size, box, values, to);
}

void check(const std::string& name, bool floats, bool interleaved) {
  const Instruction mirror{Opcode::kFlip, {1}};
  Rng rng;
  Digest digest;
  Scratch scratch;
  for (int number = 0; number < kCases; ++number) {
    scratch.rewind();
    Size size = rng.size(kLongestSide);
    // Only whole vectors bypass the cache.
    if (rng.integer(0, 1)) size.width = 32 * rng.integer(1, 3);
    Image image = random_image(rng, size, number % 4 ? 3 : 1, scratch);
    if (rng.integer(0, 1)) image = kFlip.run(mirror, size, image, image.area, scratch);
    const Output output = (floats ? float_output : byte_output)(rng, interleaved);
    const std::span written(scratch.take<uint8_t>(output.bytes(size)), output.bytes(size));
    output.write(image, written.data(), rng.integer(0, 1), scratch);
    digest.add(written);
    if (!floats) continue;
    paint(output, size, rng, written.data());
    digest.add(written);
  }
  report(name, digest);
}

}  // namespace

void check_outputs() {
  check("bytes, planar", false, false);
  check("bytes, interleaved", false, true);
  check("floats, planar", true, false);
  check("floats, interleaved", true, true);
}

}  // namespace stoker::digests
