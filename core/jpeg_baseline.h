// Decodes a baseline JPEG with stoker's own entropy stage and libjpeg-turbo's inverse DCT.
#pragma once

#include "jpeg.h"

struct jpeg_decompress_struct;

namespace stoker::jpeg {

// Whether a file whose header the library has read is of a kind that decode_baseline() takes.
bool is_baseline(const jpeg_decompress_struct& info);

// `info` has been started, and `scan` runs from the scan's data to the end of the file. Returns
// nothing if anything is irregular: the library then decodes the file by itself.
std::optional<Image> decode_baseline(jpeg_decompress_struct& info, Bytes scan, Rect wanted,
                                     SeekIndex& index, Scratch& scratch);

}  // namespace stoker::jpeg
