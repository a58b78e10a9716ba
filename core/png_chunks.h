// A PNG's chunks: what those before the pixels say, and whether Pillow would accept them all.
#pragma once

#include <optional>
#include <string_view>

#include "header.h"

namespace stoker::png {

// The signature, and the beginning of the first chunk.
constexpr size_t kSignatureBytes = 8;
constexpr std::string_view kStart{"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16};

// libdeflate's version, or null in a build without it.
const char* library();

struct Chunk {
  std::string_view name;
  Bytes body;
  // Where the next chunk begins.
  size_t end;
};

// The chunks up to IEND, or up to one that the bytes do not hold whole.
class Chunks {
 public:
  explicit Chunks(Bytes bytes) : bytes_(bytes) {}
  std::optional<Chunk> next();

 private:
  Bytes bytes_;
  size_t at_ = kSignatureBytes;
};

// The bytes must begin with kStart.
Header parse_header(Bytes bytes);

struct Contents {
  Bytes palette;
  // The bodies of the IDAT chunks, joined.
  Bytes stream;
  // Whether a chunk that follows them adds to Pillow's `info`.
  bool has_late_metadata = false;
};

// Returns nothing if a chunk is damaged or out of place, or could make Pillow fail, warn or give
// other pixels. `is_sound` says that these very bytes have passed before.
std::optional<Contents> read_chunks(Bytes bytes, const Header& header, bool is_sound,
                                    Scratch& scratch);

// The length of what a zlib stream holds, if it is sound, ends with the bytes and fits into `to`.
std::optional<size_t> inflate(Bytes stream, std::span<uint8_t> to);

}  // namespace stoker::png
