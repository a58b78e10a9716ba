// What a file's first bytes say about it. The format is told by content, never by name.
#pragma once

#include "file.h"

namespace stoker {

// What some datasets treat differently from a plain decode to RGB.
enum Hint : uint8_t {
  // For a JPEG, unset only if the metadata certainly gives no orientation other than upright.
  kMayBeTurned = 1,
  kIsGrey = 2,
};

struct Header {
  // Zero when unknown.
  Size size;
  // An 8-bit Huffman JPEG with one or three components and nothing odd before its first scan.
  bool is_plain_jpeg = false;
  // Where that scan's data begins.
  size_t scan_offset = 0;
  // When the bytes ran out: how many it takes to go on.
  size_t bytes_wanted = 0;
  uint8_t hints = 0;
  // The decoder then keeps the coefficients of the whole picture.
  bool is_progressive = false;
};

Header parse_header(Bytes bytes);

// Reads as little of the file as the header needs.
Header read_header(const File& file, Scratch& scratch);

// Whether the first scan runs into the end-of-image marker. A decoder that stops at a crop's last
// row would not otherwise notice that the rest is missing or broken.
bool scan_ends_image(Bytes bytes, const Header& header);

}  // namespace stoker
