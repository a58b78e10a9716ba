#include "jpeg_library.h"

#ifndef STOKER_HAS_JPEG

const char* stoker::jpeg_library() { return nullptr; }

bool stoker::jpeg::library_starts_only_scan(Bytes) { return false; }

std::optional<stoker::Image> stoker::jpeg::decode_with_library(Bytes, const Header&, Rect,
                                                               Scratch&) {
  return std::nullopt;
}

#else

#include <algorithm>
#include <csetjmp>
#include <cstdio>
// jpeglib.h needs FILE to be declared first.
#include <jpeglib.h>

#include "kernels.h"

#define STOKER_QUOTE(text) #text
#define STOKER_TEXT(macro) STOKER_QUOTE(macro)

namespace stoker {
namespace {

constexpr int kRowsAtOnce = 16;
constexpr int kMisalignment = 8;

// libjpeg reports trouble by longjmp, so nothing that decode() calls may own a resource.
class Decoder {
 public:
  Decoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = give_up;
    errors_.emit_message = [](j_common_ptr info, int level) {
      if (level < 0) give_up(info);
    };
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&info_); }

  bool decode(Bytes bytes, const Header& header, Rect wanted, Scratch& scratch, Image& image) {
    if (setjmp(escape_)) return false;
    if (!start(bytes, header)) return false;
    const Span columns = crop(wanted.columns);
    if (wanted.rows.begin) jpeg_skip_scanlines(&info_, wanted.rows.begin);
    image = info_.output_components == 1 ? read_grey({wanted.rows, columns}, scratch).part(wanted)
                                         : read_colour(wanted, columns, scratch);
    return true;
  }

  // Starting checks the header and the tables.
  bool starts_only_scan(Bytes bytes) {
    if (setjmp(escape_)) return false;
    open(bytes);
    return !jpeg_has_multiple_scans(&info_) && jpeg_start_decompress(&info_);
  }

 private:
  [[noreturn]] static void give_up(j_common_ptr info) {
    std::longjmp(static_cast<Decoder*>(info->client_data)->escape_, 1);
  }

  void open(Bytes bytes) {
    jpeg_create_decompress(&info_);
    jpeg_mem_src(&info_, bytes.data(), bytes.size());
    jpeg_read_header(&info_, TRUE);
  }

  bool start(Bytes bytes, const Header& header) {
    open(bytes);
    if (header.hints & kIsGrey) info_.out_color_space = JCS_GRAYSCALE;
    // With several scans, starting reads the whole file and so finds a missing end by itself.
    if (!jpeg_has_multiple_scans(&info_) && !scan_ends_image(bytes, header)) return false;
    jpeg_start_decompress(&info_);
    return is_fully_refined();
  }

  // Versions of the library differ in how they smooth a progressive file that lacks scans.
  bool is_fully_refined() const {
    for (int c = 0; info_.progressive_mode && c < info_.num_components; ++c) {
      if (std::ranges::any_of(info_.coef_bits[c], [](int bits) { return bits != 0; })) return false;
    }
    return true;
  }

  // Upsampled chroma is blended with its neighbours, so the crop's own edges must lie outside.
  Span crop(Span wanted) {
    const int margin = info_.max_h_samp_factor > 1 ? DCTSIZE * info_.max_h_samp_factor : 0;
    JDIMENSION left = std::max(wanted.begin - margin, 0);
    JDIMENSION width = std::min<int>(wanted.end + margin, info_.output_width) - left;
    jpeg_crop_scanline(&info_, &left, &width);
    return {static_cast<int>(left), static_cast<int>(left + width)};
  }

  Image read_grey(Rect area, Scratch& scratch) {
    const Image image = scratch.image(1, area);
    for (int y = 0; y < image.height(); ++y) {
      JSAMPROW row = image.row(0, y);
      jpeg_read_scanlines(&info_, &row, 1);
    }
    return image.repeated(3);
  }

  Image read_colour(Rect wanted, Span decoded, Scratch& scratch) {
    const Image image = scratch.image(3, wanted);
    const Image lines =
        scratch.image(1, {{0, kRowsAtOnce}, {0, 3 * decoded.length() + kMisalignment}});
    JSAMPROW rows[kRowsAtOnce];
    // Given aligned rows, the library bypasses the cache, and these are read back at once.
    for (int r = 0; r < kRowsAtOnce; ++r) rows[r] = lines.row(0, r) + kMisalignment;
    const int skipped = 3 * (wanted.columns.begin - decoded.begin);
    for (int y = 0; y < image.height();) {
      const int got = jpeg_read_scanlines(&info_, rows, std::min(kRowsAtOnce, image.height() - y));
      for (int r = 0; r < got; ++r, ++y) {
        kernels().split_rgb(rows[r] + skipped, image.width(), image.row(0, y), image.plane_stride);
      }
    }
    return image;
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_;
};

}  // namespace

const char* jpeg_library() { return STOKER_TEXT(LIBJPEG_TURBO_VERSION); }

bool jpeg::library_starts_only_scan(Bytes bytes) { return Decoder().starts_only_scan(bytes); }

std::optional<Image> jpeg::decode_with_library(Bytes bytes, const Header& header, Rect wanted,
                                               Scratch& scratch) {
  Image image;
  if (!Decoder().decode(bytes, header, wanted, scratch, image)) return std::nullopt;
  return image;
}

}  // namespace stoker

#endif
