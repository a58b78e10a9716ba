// Decodes a baseline JPEG without any library.
#pragma once

#include "jpeg.h"
#include "jpeg_frame.h"

namespace stoker::jpeg {

// With one channel, only the luma is decoded. Returns nothing if anything is irregular.
std::optional<Image> decode_baseline(const Frame& frame, int channels, Rect wanted,
                                     SeekIndex& index, Scratch& scratch);

}  // namespace stoker::jpeg
