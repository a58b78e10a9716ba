#include "header.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "jpeg_segments.h"
#include "png_chunks.h"

namespace stoker {
namespace {

using namespace std::string_view_literals;

using namespace jpeg;

// Pillow reads these segments itself and rejects the file when one is cut short.
bool is_cut_short(Bytes body) {
  if (starts_with(body, "JFIF") || starts_with(body, "Adobe")) return body.size() < 12;
  if (starts_with(body, "ICC_PROFILE")) return body.size() < 14;
  constexpr size_t kResourceId = 6;
  return starts_with(body, "Photoshop 3.0") && body.size() >= kResourceId &&
         starts_with(body.last(kResourceId), "8BIM");
}

// A filter, not a parser: Pillow is asked about whatever this is not sure of.
bool may_be_turned(Bytes body) {
  const std::string_view text(reinterpret_cast<const char*>(body.data()), body.size());
  if (!text.starts_with("Exif\0\0"sv)) return text.find("Orientation") != text.npos;
  const bool little = text.substr(6).starts_with("II*\0\x08\0\0\0"sv);
  const bool big = text.substr(6).starts_with("MM\0*\0\0\0\x08"sv);
  constexpr size_t kFirstEntry = 16, kEntry = 12;
  if (!(little || big) || text.size() < kFirstEntry) return true;
  const size_t end = kFirstEntry + kEntry * (body[14 + big] | body[14 + little] << 8);
  if (end > text.size()) return true;
  // The tag, and then: one 16-bit number, which is 1.
  const auto upright = little ? "\x12\x01\3\0\1\0\0\0\1\0"sv : "\x01\x12\0\3\0\0\0\1\0\1"sv;
  for (size_t at = kFirstEntry; at < end; at += kEntry) {
    const std::string_view entry = text.substr(at);
    if (entry.starts_with(upright.substr(0, 2)) && !entry.starts_with(upright)) return true;
  }
  return false;
}

bool read_size(Bytes body, Size& size) {
  if (body.size() < 6 || body[0] != 8 || (body[5] != 1 && body[5] != 3)) return false;
  size = {read_16(body, 1), read_16(body, 3)};
  return size.height && size.width;
}

bool is_ordinary(uint8_t marker, Bytes body) {
  if (marker >= kFirstApplication && marker <= kLastApplication) return !is_cut_short(body);
  return marker == kHuffmanTables || marker == kQuantisationTables || marker == kRestartInterval ||
         marker == kComment;
}

Header parse_jpeg(Bytes bytes) {
  Size size;
  uint8_t hints = 0;
  bool is_progressive = false;
  Segments segments(bytes);
  while (const auto segment = segments.next()) {
    const auto [marker, body] = *segment;
    if (marker == kStartOfScan) {
      return {size, size.height > 0, segments.position(), 0, hints, is_progressive};
    }
    if (marker == kExifOrXmp && may_be_turned(body)) hints |= kMayBeTurned;
    const bool is_frame = marker >= kBaselineFrame && marker <= kProgressiveFrame;
    if (is_frame ? size.height || !read_size(body, size) : !is_ordinary(marker, body)) return {};
    if (is_frame && body[5] == 1) hints |= kIsGrey;
    is_progressive |= marker == kProgressiveFrame;
  }
  return {.size = {}, .bytes_wanted = segments.bytes_wanted()};
}

}  // namespace

int planes_of(const Header& header) {
  if (header.hints & kIsDeep) return 2;
  if (header.hints & (kIsGrey | kHasPalette)) return 1;
  return header.hints & kHasAlpha ? kMaxPlanes : kMaxChannels;
}

Header parse_header(Bytes bytes) {
  if (starts_with(bytes, "\xff\xd8\xff"sv)) return parse_jpeg(bytes);
  if (starts_with(bytes, png::kStart)) return png::parse_header(bytes);
  return {};
}

Header read_header(const File& file, Scratch& scratch) {
  for (size_t count = 2048;;) {
    const Bytes bytes = file.head(count, scratch);
    const Header header = parse_header(bytes);
    if (!header.bytes_wanted || bytes.size() < count) return header;
    count = 2 * header.bytes_wanted;
  }
}

bool scan_ends_image(Bytes bytes, const Header& header) {
  const uint8_t* at = bytes.data() + header.scan_offset;
  const uint8_t* const last = bytes.data() + bytes.size() - 1;
  while (at < last && (at = static_cast<const uint8_t*>(std::memchr(at, kPrefix, last - at)))) {
    const uint8_t marker = *++at;
    const bool is_restart = marker >= kFirstRestart && marker <= kLastRestart;
    if (marker != kStuffedByte && !is_restart) return marker == kEndOfImage;
  }
  return false;
}

}  // namespace stoker
