// A libFuzzer target: whatever decode_jpeg() returns must be the plain library's pixels.
#include "jpeg.h"

#include <algorithm>
#include <csetjmp>
#include <cstdio>
// jpeglib.h needs FILE to be declared first.
#include <jpeglib.h>

#include "support.h"

namespace stoker {
namespace {

constexpr int64_t kMostPixels = 1 << 16;
constexpr int kCrops = 4;

// The whole picture by the library's default settings. Like Pillow, it goes on after a warning.
class Reference {
 public:
  Reference(Bytes bytes, Size size) : width_(size.width), rgb_(3 * size.height * size.width) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = &escape_;
    errors_.output_message = [](j_common_ptr) {};
    errors_.error_exit = [](j_common_ptr info) {
      std::longjmp(*static_cast<std::jmp_buf*>(info->client_data), 1);
    };
    if (!setjmp(escape_)) decode(bytes);
    jpeg_destroy_decompress(&info_);
  }

  // Sequential, and decoded to its last row without a warning.
  bool is_regular() const { return is_regular_; }

  bool is_complete() const { return std::ssize(rgb_) == 3 * rows_ * width_; }

  bool matches(const Image& image) const {
    if (image.area.rows.end > rows_) return false;
    for (int y = 0; y < image.height(); ++y) {
      const uint8_t* rgb =
          &rgb_[3 * ((image.area.rows.begin + y) * width_ + image.area.columns.begin)];
      for (int c = 0; c < 3; ++c) {
        const uint8_t* row = image.row(c, y);
        for (int x = 0; x < image.width(); ++x) {
          if (row[x] != rgb[3 * x + c]) return false;
        }
      }
    }
    return true;
  }

 private:
  void decode(Bytes bytes) {
    jpeg_create_decompress(&info_);
    jpeg_mem_src(&info_, bytes.data(), bytes.size());
    jpeg_read_header(&info_, TRUE);
    info_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&info_);
    while (info_.output_scanline < info_.output_height) {
      JSAMPROW row = &rgb_[3 * rows_ * width_];
      rows_ += jpeg_read_scanlines(&info_, &row, 1);
    }
    is_regular_ = !errors_.num_warnings && !info_.progressive_mode;
  }

  int width_, rows_ = 0;
  std::vector<uint8_t> rgb_;
  bool is_regular_ = false;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_;
};

class Trial {
 public:
  Trial(Bytes bytes, const Header& header)
      : bytes_(bytes),
        header_(header),
        reference_(bytes, header.size),
        choices_(bytes),
        room_(below(2) ? below(64) : below(2048)) {}

  void run() {
    require(!jpeg_cannot_fail(bytes_, header_) || reference_.is_complete(),
            "a file that cannot fail does not");
    choices_.pick_kernels();
    for (int i = 0; i < kCrops; ++i) compare(crop());
    if (compare(Rect::of(header_.size)).own_decoder) {
      require(reference_.is_regular(), "a file that draws a warning is left to the library");
    }
    compare(crop());
    spoil_index();
    SeekIndex index{room_, size_};
    decode(crop(), index);
  }

 private:
  int below(size_t limit) { return choices_.below(limit); }

  Rect crop() { return choices_.crop(header_.size); }

  std::optional<Image> decode(Rect wanted, SeekIndex& index) {
    taken.clear();
    return decode_jpeg(bytes_, header_, wanted, index, scratch_);
  }

  SeekIndex compare(Rect wanted) {
    const std::vector<uint8_t> before = room_;
    SeekIndex index{room_, size_};
    if (const std::optional<Image> image = decode(wanted, index)) {
      require(reference_.matches(*image), "the library's pixels");
    } else {
      require(!reference_.is_regular() || !scan_ends_image(bytes_, header_),
              "a regular file is decoded");
    }
    require(index.size <= room_.size() && (!size_ || index.size == size_),
            "the index keeps its size");
    require(index.grew == (room_ != before), "`grew` tells whether the index changed");
    size_ = index.size;
    return index;
  }

  void spoil_index() {
    if (room_.empty()) return;
    if (!size_ || !below(4)) size_ = 1 + below(room_.size());
    for (int i = below(size_); i >= 0; i -= 4) room_[below(size_)] = below(below(2) ? kLevels : 4);
    room_ = {room_.begin(), room_.begin() + size_};
    room_.shrink_to_fit();
  }

  Bytes bytes_;
  Header header_;
  Reference reference_;
  Choices choices_;
  std::vector<uint8_t> room_;
  size_t size_ = 0;
  Scratch scratch_;
};

}  // namespace

}  // namespace stoker

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const stoker::Header header = stoker::parse_header({data, size});
  const int64_t pixels = int64_t{header.size.height} * header.size.width;
  if (header.is_plain_jpeg && pixels <= stoker::kMostPixels)
    stoker::Trial({data, size}, header).run();
  return 0;
}
