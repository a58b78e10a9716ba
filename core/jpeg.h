// JPEG decoding to Pillow's pixels: baseline files by stoker's own code, others by libjpeg-turbo.
#pragma once

#include <optional>

#include "header.h"

namespace stoker {

// libjpeg-turbo's version, or null in a build without it.
const char* jpeg_library();

// Whether decode_jpeg() is worth trying.
bool can_decode_jpeg(const Header& header);

// What earlier decodes learnt about where one file's rows begin. The caller keeps the first `size`
// bytes of `room`, and hands them back only with the very same file contents.
struct SeekIndex {
  // Its length is the most that the index may take. Empty when nothing is to be remembered.
  std::span<uint8_t> room;
  // Zero when nothing is known. Once set it never changes, so an index can be replaced in place.
  size_t size = 0;
  // Set by decoding: the index has learnt something; it was used to leave blocks out; stoker's own
  // decoder made the picture.
  bool grew = false, sought = false, own_decoder = false;
};

// Whether it is certain, without decoding, that libjpeg will make a picture of the file. Damage
// inside a complete scan only draws warnings, but a file with several scans may fail in any.
bool jpeg_cannot_fail(Bytes bytes, const Header& header);

// Decodes only `wanted`, to three channels. Returns nothing when the file draws so much as a
// warning: Pillow then decides what becomes of it.
std::optional<Image> decode_jpeg(Bytes bytes, const Header& header, Rect wanted, SeekIndex& index,
                                 Scratch& scratch);

}  // namespace stoker
