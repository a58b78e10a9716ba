// What a file's first bytes say about it. The format is told by content, never by name.
#pragma once

#include "file.h"

namespace stoker {

// What some datasets treat differently from a plain decode to RGB.
enum Hint : uint8_t {
  // Unset only if the metadata before the pixels certainly gives no orientation but upright.
  kMayBeTurned = 1,
  kIsGrey = 2,
  kIsPng = 4,
  kHasPalette = 8,
  kHasAlpha = 16,
  // It has 16 bits a value.
  kIsDeep = 32,
};

struct Header {
  // Zero when unknown.
  Size size;
  // An 8-bit Huffman JPEG with one or three components and nothing odd before its first scan.
  bool is_plain_jpeg = false;
  // Where that scan's data begins, or that of a PNG's first IDAT chunk.
  size_t scan_offset = 0;
  // When the bytes ran out: how many it takes to go on.
  size_t bytes_wanted = 0;
  uint8_t hints = 0;
  // The decoder then keeps the coefficients of the whole picture.
  bool is_progressive = false;
  // A still PNG without interlacing, of a kind that the core knows.
  bool is_plain_png = false;
  // Its bits a value, and whether it has a tRNS chunk.
  uint8_t depth = 8;
  bool has_transparency = false;
};

// How many planes the stored values fill.
int planes_of(const Header& header);

Header parse_header(Bytes bytes);

// Reads as little of the file as the header needs.
Header read_header(const File& file, Scratch& scratch);

// Whether the first scan runs into the end-of-image marker. A decoder that stops at a crop's last
// row would not otherwise notice that the rest is missing or broken.
bool scan_ends_image(Bytes bytes, const Header& header);

}  // namespace stoker
