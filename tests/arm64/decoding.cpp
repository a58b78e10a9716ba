// Crops of generated JPEG files, decoded with and without seek points.
#include <cstdio>
// jpeglib.h needs FILE to be declared first.
#include <jpeglib.h>

#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <vector>

#include "driver.h"
#include "jpeg.h"

namespace stoker::arm64 {
namespace {

constexpr int kFiles = 16, kCrops = 6;
constexpr int kLongestSide = 500;

struct Encoding {
  const char* name;
  int channels, across, down;
  bool progressive = false;
};

constexpr Encoding kEncodings[] = {
    {"grey", 1, 1, 1},
    {"4:4:4", 3, 1, 1},
    {"4:2:2", 3, 2, 1},
    {"4:4:0", 3, 1, 2},
    {"4:2:0", 3, 2, 2},
    {"4:1:1", 3, 4, 1},
    {"progressive", 3, 2, 2, true},
};

void choose_settings(jpeg_compress_struct& info, const Encoding& encoding, Dice& dice) {
  info.input_components = encoding.channels;
  info.in_color_space = encoding.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, dice.integer(30, 100), TRUE);
  info.comp_info[0].h_samp_factor = encoding.across;
  info.comp_info[0].v_samp_factor = encoding.down;
  info.optimize_coding = dice.integer(0, 1);
  info.restart_interval = dice.integer(0, 1) ? dice.integer(1, 40) : 0;
  if (encoding.progressive) jpeg_simple_progression(&info);
}

std::vector<uint8_t> encode(const Image& image, const Encoding& encoding, Dice& dice) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  unsigned long count = 0;
  jpeg_mem_dest(&info, &bytes, &count);
  info.image_height = image.height();
  info.image_width = image.width();
  choose_settings(info, encoding, dice);
  jpeg_start_compress(&info, TRUE);
  std::vector<uint8_t> line(image.channels * image.width());
  for (int y = 0; y < image.height(); ++y) {
    for (size_t i = 0; i < line.size(); ++i) {
      line[i] = image.row(i % image.channels, y)[i / image.channels * image.column_stride];
    }
    JSAMPROW row = line.data();
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::vector<uint8_t> file(bytes, bytes + count);
  std::free(bytes);
  return file;
}

void decode_into(Digest& digest, Bytes file, Rect crop, SeekIndex& index, Scratch& scratch) {
  scratch.rewind();
  const std::optional<Image> image = decode_jpeg(file, parse_header(file), crop, index, scratch);
  if (!image) throw std::logic_error("a sound file was not decoded");
  digest.add(*image);
}

// Returns how many crops were found through seek points.
int check(const Encoding& encoding) {
  Dice dice;
  Scratch scratch;
  Digest plain, seeking;
  int sought = 0;
  for (int number = 0; number < kFiles; ++number) {
    const Size size = dice.size(kLongestSide);
    const auto file = encode(random_image(dice, size, encoding.channels, scratch), encoding, dice);
    std::vector<uint8_t> room(file.size() / (number % 2 ? 50 : 2));
    size_t learnt = 0;
    for (int visit = 0; visit < kCrops; ++visit) {
      const Rect crop = dice.part_of(size);
      SeekIndex none, index{room, learnt};
      decode_into(plain, file, crop, none, scratch);
      decode_into(seeking, file, crop, index, scratch);
      learnt = index.size;
      sought += index.sought;
    }
  }
  const std::string name = std::string("jpeg, ") + encoding.name;
  if (seeking.value() != plain.value()) throw std::logic_error("seek points changed " + name);
  report(name, plain);
  return sought;
}

}  // namespace

void check_jpeg() {
  int sought = 0;
  for (const Encoding& encoding : kEncodings) sought += check(encoding);
  if (const char* reason = why_no_seek_points()) {
    std::cerr << "Seek points were not checked: " << reason << ".\n";
  } else if (!sought) {
    throw std::logic_error("no crop was found through seek points");
  } else {
    std::cerr << sought << " crops were found through seek points.\n";
  }
}

}  // namespace stoker::arm64
