#include "png_chunks.h"

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <utility>

#ifdef STOKER_HAS_PNG
#include <libdeflate.h>
#endif

namespace stoker::png {
namespace {

enum ColourType : uint8_t { kGrey = 0, kRgb = 2, kIndexed = 3, kRgba = 6 };

// A chunk's length and name come before its body, and its checksum after it.
constexpr size_t kWord = 4, kHead = 2 * kWord;
constexpr uint32_t kLongestSide = 0xffff;

uint32_t read_32(Bytes bytes, size_t at) {
  return uint32_t{bytes[at]} << 24 | bytes[at + 1] << 16 | bytes[at + 2] << 8 | bytes[at + 3];
}

std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_text(const Chunk& chunk) { return is_among(chunk.name, {"tEXt", "zTXt", "iTXt"}); }

// What comes before the first zero byte.
std::string_view keyword_of(const Chunk& chunk) {
  const std::string_view text = text_of(chunk.body);
  return text.substr(0, text.find('\0'));
}

bool may_turn(const Chunk& chunk) {
  if (!is_text(chunk)) return chunk.name == "eXIf";
  return is_among(keyword_of(chunk), {"exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"});
}

// Pillow keeps texts in `info`, beside entries of its own that steer its decoding and converting.
bool steers_pillow(const Chunk& chunk) {
  if (!is_text(chunk)) return is_among(chunk.name, {"acTL", "fcTL", "fdAT"});
  return is_among(keyword_of(chunk), {"interlace", "bbox", "transparency"});
}

// Returns false for a kind of picture that is left to Pillow.
bool read_kind(Bytes description, Header& header) {
  const uint8_t depth = description[8], colours = description[9];
  // The three methods, of which the last is interlacing.
  if (description[10] || description[11] || description[12]) return false;
  const bool is_packed = colours == kIndexed && (depth == 1 || depth == 2 || depth == 4);
  if (depth != 8 && !is_packed && (depth != 16 || colours != kGrey)) return false;
  if (colours != kGrey && colours != kRgb && colours != kIndexed && colours != kRgba) return false;
  header.depth = depth;
  header.hints |= kIsGrey * (colours == kGrey) | kHasPalette * (colours == kIndexed) |
                  kHasAlpha * (colours == kRgba) | kIsDeep * (depth == 16);
  return true;
}

}  // namespace

std::optional<Chunk> Chunks::next() {
  if (at_ + kHead > bytes_.size()) return std::nullopt;
  const size_t length = read_32(bytes_, at_), end = at_ + kHead + length + kWord;
  if (end > bytes_.size()) return std::nullopt;
  const Chunk chunk{text_of(bytes_.subspan(at_ + kWord, kWord)),
                    bytes_.subspan(at_ + kHead, length), end};
  at_ = chunk.name == "IEND" ? bytes_.size() : end;
  return chunk;
}

Header parse_header(Bytes bytes) {
  Chunks chunks(bytes);
  const std::optional<Chunk> first = chunks.next();
  if (!first) return {};
  const uint32_t width = read_32(first->body, 0), height = read_32(first->body, kWord);
  if (!width || !height || width > kLongestSide || height > kLongestSide) return {};
  // Even where Pillow decodes, the size saves it from parsing the header twice.
  Header header{.size = {static_cast<int>(height), static_cast<int>(width)}, .hints = kIsPng};
  bool is_plain = read_kind(first->body, header);
  size_t at = first->end;
  while (at + kHead > bytes.size() || text_of(bytes.subspan(at + kWord, kWord)) != "IDAT") {
    const std::optional<Chunk> chunk = chunks.next();
    if (!chunk) {
      const size_t length = at + kHead > bytes.size() ? 0 : read_32(bytes, at);
      return {.size = {}, .bytes_wanted = at + kHead + length + kWord};
    }
    if (chunk->name == "IEND") return {};
    if (may_turn(*chunk)) header.hints |= kMayBeTurned;
    header.has_transparency |= chunk->name == "tRNS";
    is_plain &= !steers_pillow(*chunk);
    at = chunk->end;
  }
  header.is_plain_png = is_plain;
  header.scan_offset = at + kHead;
  return header;
}

#ifdef STOKER_HAS_PNG

namespace {

// Pillow's default limit for one text or colour profile. Here it is for all of them together.
constexpr size_t kMostText = 1 << 20;

bool has_right_checksum(const Chunk& chunk) {
  const Bytes whole{chunk.body.data() - kWord, kWord + chunk.body.size() + kWord};
  const size_t covered = whole.size() - kWord;
  return libdeflate_crc32(0, whole.data(), covered) == read_32(whole, covered);
}

// Those that Pillow reads numbers from.
bool has_right_length(const Chunk& chunk, bool has_palette, bool is_grey) {
  const size_t length = chunk.body.size();
  if (chunk.name == "gAMA") return length == 4;
  if (chunk.name == "cHRM") return length == 32;
  if (chunk.name == "sRGB") return length == 1;
  if (chunk.name == "pHYs") return length == 9;
  if (chunk.name == "PLTE") return length && length <= 3 * kLevels && length % 3 == 0;
  if (chunk.name == "tRNS") return has_palette ? length <= kLevels : length == (is_grey ? 2 : 6);
  return true;
}

// The bytes that a text or a colour profile has in Pillow, if it is well formed and fits `room`.
std::optional<size_t> measure_text(const Chunk& chunk, std::span<uint8_t> room) {
  Bytes rest = chunk.body;
  const auto skip_string = [&] {
    const size_t end = text_of(rest).find('\0');
    if (end != std::string_view::npos) rest = rest.subspan(end + 1);
    return end != std::string_view::npos;
  };
  const auto take_byte = [&] {
    const int byte = rest.empty() ? -1 : rest.front();
    rest = rest.subspan(!rest.empty());
    return byte;
  };
  if (!skip_string()) return std::nullopt;
  const bool is_international = chunk.name == "iTXt";
  const bool is_compressed = is_international ? take_byte() != 0 : chunk.name != "tEXt";
  // The method of compression, and then a language and a translated keyword.
  if (chunk.name != "tEXt" && take_byte() != 0) return std::nullopt;
  if (is_international && !(skip_string() && skip_string())) return std::nullopt;
  if (is_compressed) return inflate(rest, room);
  return rest.size() <= room.size() ? std::optional(rest.size()) : std::nullopt;
}

bool is_optional(std::string_view name) {
  const auto is_small = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  return is_small(name[0]) &&
         std::ranges::all_of(name, [&](char letter) { return is_small(letter | ' '); });
}

// Takes the chunks that follow IHDR, one by one.
class Checker {
 public:
  Checker(const Header& header, Scratch& scratch)
      : has_palette_(header.hints & kHasPalette),
        is_grey_(header.hints & kIsGrey),
        scratch_(scratch) {}

  bool take(const Chunk& chunk, size_t file_size) {
    if (chunk.name == "IDAT") return take_data(chunk.body, file_size);
    is_late_ = data_chunks_ > 0;
    if (!has_right_length(chunk, has_palette_, is_grey_) || steers_pillow(chunk)) return false;
    if (is_late_ && (may_turn(chunk) || is_among(chunk.name, {"PLTE", "tRNS"}))) return false;
    contents.has_late_metadata |= is_late_ && chunk.name != "tIME";
    if (chunk.name == "PLTE") return std::exchange(contents.palette, chunk.body).empty();
    return is_text(chunk) || chunk.name == "iCCP" ? take_text(chunk) : is_optional(chunk.name);
  }

  Contents contents;

 private:
  bool take_data(Bytes body, size_t file_size) {
    if (is_late_ || (has_palette_ && contents.palette.empty())) return false;
    Bytes& stream = contents.stream;
    if (++data_chunks_ == 1) {
      stream = body;
      return true;
    }
    if (data_chunks_ == 2) std::ranges::copy(stream, joined_ = scratch_.take<uint8_t>(file_size));
    std::ranges::copy(body, joined_ + stream.size());
    stream = {joined_, stream.size() + body.size()};
    return true;
  }

  bool take_text(const Chunk& chunk) {
    // Pillow may take a text that fills its limit exactly for one that is too long.
    if (!text_room_.data()) text_room_ = {scratch_.take<uint8_t>(kMostText), kMostText - 1};
    const std::optional<size_t> size = measure_text(chunk, text_room_);
    if (size) text_room_ = text_room_.first(text_room_.size() - *size);
    return size.has_value();
  }

  bool has_palette_, is_grey_, is_late_ = false;
  Scratch& scratch_;
  size_t data_chunks_ = 0;
  uint8_t* joined_ = nullptr;
  std::span<uint8_t> text_room_;
};

}  // namespace

std::optional<Contents> read_chunks(Bytes bytes, const Header& header, bool is_sound,
                                    Scratch& scratch) {
  Chunks chunks(bytes);
  Checker checker(header, scratch);
  if (!has_right_checksum(*chunks.next())) return std::nullopt;
  while (const std::optional<Chunk> chunk = chunks.next()) {
    if (chunk->name == "IEND") return checker.contents;
    // Pillow ignores the checksums of IDAT, but here they stand in for some of zlib's checks.
    if (!is_sound && !has_right_checksum(*chunk)) break;
    if (!checker.take(*chunk, bytes.size())) break;
  }
  return std::nullopt;
}

std::optional<size_t> inflate(Bytes stream, std::span<uint8_t> to) {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  size_t used = 0, written = 0;
  const libdeflate_result result = libdeflate_zlib_decompress_ex(
      inflater.get(), stream.data(), stream.size(), to.data(), to.size(), &used, &written);
  if (result != LIBDEFLATE_SUCCESS || used != stream.size()) return std::nullopt;
  return written;
}

const char* library() { return LIBDEFLATE_VERSION_STRING; }

#else

std::optional<Contents> read_chunks(Bytes, const Header&, bool, Scratch&) { return std::nullopt; }

std::optional<size_t> inflate(Bytes, std::span<uint8_t>) { return std::nullopt; }

const char* library() { return nullptr; }

#endif

}  // namespace stoker::png
