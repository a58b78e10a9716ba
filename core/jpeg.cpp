#include "jpeg.h"

#include "jpeg_baseline.h"
#include "jpeg_library.h"

namespace stoker {

bool can_decode_jpeg(const Header& header) {
  return header.is_plain_jpeg && (!header.is_progressive || jpeg_library());
}

bool jpeg_cannot_fail(Bytes bytes, const Header& header) {
  return header.is_plain_jpeg && scan_ends_image(bytes, header) &&
         (jpeg::read_frame(bytes) || jpeg::library_starts_only_scan(bytes));
}

std::optional<Image> decode_jpeg(Bytes bytes, const Header& header, Rect wanted, SeekIndex& index,
                                 Scratch& scratch) {
  if (const std::optional<jpeg::Frame> frame = jpeg::read_frame(bytes)) {
    const int channels = header.hints & kIsGrey ? 1 : frame->component_count;
    if (const auto own = jpeg::decode_baseline(*frame, channels, wanted, index, scratch)) {
      index.own_decoder = true;
      return own;
    }
  }
  index.sought = false;
  return jpeg::decode_with_library(bytes, header, wanted, scratch);
}

}  // namespace stoker
