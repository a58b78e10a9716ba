// Progressive and irregular JPEGs, through libjpeg-turbo with the settings that give Pillow's
// pixels.
#pragma once

#include "jpeg.h"

namespace stoker::jpeg {

// Whether the file has one scan, and the library takes its header and tables without a warning.
bool library_starts_only_scan(Bytes bytes);

// Returns nothing after so much as a warning, and in a build without the library.
std::optional<Image> decode_with_library(Bytes bytes, const Header& header, Rect wanted,
                                         Scratch& scratch);

}  // namespace stoker::jpeg
