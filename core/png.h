// PNG decoding: inflating with libdeflate, undoing the rows' filters, and splitting into planes.
#pragma once

#include "png_chunks.h"

namespace stoker::png {

// What becomes of the stored values.
struct Options {
  // Zero gives red, green and blue. Any other number gives the values themselves: a plane for each
  // channel, or for the low and the high byte of 16 bits. The file must have that many.
  int planes = 0;
  // The grey level of each 16-bit value. A picture with a value past its end is refused.
  Bytes deep_levels{};
  // By alpha and then by level, what a colour becomes. If it is empty, alpha is dropped.
  Bytes matte{};
  // Python will read Pillow's `info` from the header, so nothing later in the file may add to it.
  bool wants_metadata = false;
};

bool can_decode(const Header& header, const Options& options);

// A picture's rows, inflated but still filtered.
struct Scanlines {
  const uint8_t* data;
  Bytes palette;
  bool has_late_metadata;
  // Whether inflating stopped before the last row.
  bool is_partial = false;
};

// The memory that `inflate_rows` needs. Zero if the header claims more than the file could hold.
size_t scanline_bytes(const Header& header, size_t file_size);

// Returns nothing unless Pillow is certain to decode the file. Damage may lie anywhere, so all the
// rows are inflated. Only for bytes that have passed before may `sound_rows` say how many will do.
std::optional<Scanlines> inflate_rows(Bytes bytes, const Header& header,
                                      std::optional<int> sound_rows, uint8_t* memory,
                                      Scratch& scratch);

// How many of the first rows `unfilter` reads.
int rows_needed(const Header& header, const Options& options, Rect wanted);

// Makes only `wanted`. Returns nothing if the options refuse the picture.
std::optional<Image> unfilter(const Scanlines& lines, const Header& header, const Options& options,
                              Rect wanted, Scratch& scratch);

}  // namespace stoker::png
