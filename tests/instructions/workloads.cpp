// Runs each kernel, and then whole samples of the JPEG files on the command line, for plugin.cpp to
// count. After each it prints "=", how many images it made, and its name.
#include <cmath>
#include <fstream>
#include <iostream>
#include <iterator>
#include <stdexcept>

#include "../digests/kernel_calls.h"
#include "jpeg.h"
#include "program.h"

// The plugin knows these by name. Their bodies differ so that the compiler cannot merge them.
extern "C" [[gnu::noinline]] void start_counting() { asm volatile("nop"); }
extern "C" [[gnu::noinline]] void stop_counting() { asm volatile("nop; nop"); }

namespace stoker::digests {
namespace {

constexpr int kSide = 224;

void count_kernels() {
  Scratch scratch;
  for (const KernelCase& kernel : kernel_cases()) {
    Rng rng;
    scratch.rewind();
    const KernelCall call = kernel.prepare({kSide, kSide}, rng, scratch);
    start_counting();
    call();
    stop_counting();
    std::cout << "= 1 " << kernel.name << std::endl;
  }
}

using Stages = std::vector<Stage>;

void add(Stages& stages, Opcode opcode, std::array<double, kMaxArguments> arguments) {
  stages.push_back({{opcode, arguments}, {}, {}});
}

// RandomResizedCrop(224) and RandomHorizontalFlip, with Pillow's arithmetic on arm64.
Stages training(Size size, Rng& rng) {
  Size crop = size;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = rng.real(0.08, 1) * size.height * size.width;
    const double ratio = std::pow(4.0 / 3, rng.real(-1, 1));
    const Size drawn{static_cast<int>(std::sqrt(area / ratio)),
                     static_cast<int>(std::sqrt(area * ratio))};
    if (drawn.height > size.height || drawn.width > size.width) continue;
    crop = drawn;
    break;
  }
  const double top = rng.integer(0, size.height - crop.height);
  const double left = rng.integer(0, size.width - crop.width);
  Stages stages;
  add(stages, Opcode::kWindow, {top, left, 1.0 * crop.height, 1.0 * crop.width});
  add(stages, Opcode::kResample, {kSide, kSide, static_cast<double>(Filter::kBilinear), 0, 0, 1});
  if (rng.integer(0, 1)) add(stages, Opcode::kFlip, {1});
  return stages;
}

// The same, and ColorJitter(0.4, 0.4, 0.4, 0.1).
Stages training_with_colours(Size size, Rng& rng) {
  Stages stages = training(size, rng);
  for (auto kind : {Adjustment::kBrightness, Adjustment::kContrast, Adjustment::kSaturation}) {
    add(stages, Opcode::kAdjust, {static_cast<double>(kind), rng.real(0.6, 1.4), 0, 1});
  }
  add(stages, Opcode::kAdjust, {static_cast<double>(Adjustment::kHue), rng.real(-0.1, 0.1), 0, 1});
  return stages;
}

// Resize(256) and CenterCrop(224).
Stages validation(Size size, Rng&) {
  const int shorter = std::min(size.height, size.width);
  const int height = 256 * size.height / shorter, width = 256 * size.width / shorter;
  Stages stages;
  add(stages, Opcode::kResample,
      {1.0 * height, 1.0 * width, static_cast<double>(Filter::kBilinear), 0, 0, 1});
  add(stages, Opcode::kWindow,
      {std::round((height - kSide) / 2.0), std::round((width - kSide) / 2.0), kSide, kSide});
  return stages;
}

struct Photo {
  std::vector<uint8_t> file, seek_points;
  size_t learnt = 0;
};

void make_sample(Photo& photo, Stages (*draw)(Size, Rng&), Rng& rng, const Output& output,
                 Scratch& scratch) {
  scratch.rewind();
  const Header header = parse_header(photo.file);
  Stages stages = draw(header.size, rng);
  const Size size = measure(stages, header.size);
  SeekIndex index{photo.seek_points, photo.learnt};
  const auto image = decode_jpeg(photo.file, header, trace(stages, size), index, scratch);
  if (!image) throw std::invalid_argument("the core leaves one of these files to Pillow");
  photo.learnt = index.size;
  uint8_t* to = scratch.take<uint8_t>(output.bytes(size));
  run_and_write(stages, *image, output, to, true, scratch);
}

// From the file's bytes to normalised floats, with the seek points that a whole decode leaves.
void count_samples(std::span<char*> paths) {
  Scratch scratch;
  std::vector<Photo> photos;
  for (const char* path : paths) {
    std::ifstream stream(path, std::ios::binary);
    Photo photo{{std::istreambuf_iterator<char>(stream), {}}, {}};
    photo.seek_points.resize(photo.file.size() / 50);
    const Header header = parse_header(photo.file);
    SeekIndex index{photo.seek_points};
    scratch.rewind();
    if (!header.is_plain_jpeg ||
        !decode_jpeg(photo.file, header, Rect::of(header.size), index, scratch))
      continue;
    photo.learnt = index.size;
    if (index.own_decoder) photos.push_back(std::move(photo));
  }
  if (photos.empty()) return;
  const Output output = imagenet_output();
  for (const auto& [name, draw] : {std::pair{"training", &training},
                                   {"training with ColorJitter", &training_with_colours},
                                   {"validation", &validation}}) {
    Rng rng;
    start_counting();
    for (Photo& photo : photos) make_sample(photo, draw, rng, output, scratch);
    stop_counting();
    std::cout << "= " << photos.size() << " sample, " << name << std::endl;
  }
}

}  // namespace
}  // namespace stoker::digests

int main(int count, char** arguments) {
  if (count < 2) return 2;
  stoker::use_kernels(arguments[1]);
  stoker::digests::count_kernels();
  stoker::digests::count_samples({arguments + 2, arguments + count});
}
