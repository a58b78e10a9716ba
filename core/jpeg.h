// JPEG decoding through libjpeg-turbo, with the settings that give Pillow's pixels.
#pragma once

#include <optional>

#include "header.h"

namespace stoker {

// libjpeg-turbo's version, or null in a build without it.
const char* jpeg_library();

// Decodes only `wanted`, to three channels. Returns nothing when the file draws so much as a
// warning: Pillow then decides what becomes of it.
std::optional<Image> decode_jpeg(Bytes bytes, const Header& header, Rect wanted, Scratch& scratch);

}  // namespace stoker
