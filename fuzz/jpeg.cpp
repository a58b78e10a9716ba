// A libFuzzer target: whatever decode_jpeg() returns must be the plain library's pixels.
#include "jpeg.h"

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
// jpeglib.h needs FILE to be declared first.
#include <jpeglib.h>

#include "kernels.h"

namespace stoker {
namespace {

constexpr int64_t kMostPixels = 1 << 16;
constexpr int kCrops = 4;

std::vector<std::unique_ptr<void, decltype(&std::free)>> taken;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "expected: %s\n", what);
  std::abort();
}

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

// Crops, room and kernels follow from the input, so a finding is just a JPEG file.
class Trial {
 public:
  Trial(Bytes bytes, const Header& header)
      : bytes_(bytes),
        header_(header),
        reference_(bytes, header.size),
        random_(std::accumulate(bytes.begin(), bytes.end(), 1u)),
        room_(below(2) ? below(64) : below(2048)) {}

  void run() {
    const std::vector<std::string> names = available_kernels();
    use_kernels(names[below(names.size())]);
    for (int i = 0; i < kCrops; ++i) compare(crop());
    if (compare(Rect::of(header_.size)).own_entropy) {
      require(reference_.is_regular(), "a file that draws a warning is left to the library");
    }
    compare(crop());
    spoil_index();
    SeekIndex index{room_, size_};
    decode(crop(), index);
  }

 private:
  int below(size_t limit) { return random_() % limit; }

  Span span(int extent) {
    const int one = below(extent), other = below(4) ? below(extent) : extent - 1;
    return {std::min(one, other), std::max(one, other) + 1};
  }

  Rect crop() { return {span(header_.size.height), span(header_.size.width)}; }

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
    for (int i = below(size_); i >= 0; i -= 4)
      room_[below(size_)] = below(2) ? random_() : below(4);
    room_ = {room_.begin(), room_.begin() + size_};
    room_.shrink_to_fit();
  }

  Bytes bytes_;
  Header header_;
  Reference reference_;
  std::minstd_rand random_;
  std::vector<uint8_t> room_;
  size_t size_ = 0;
  Scratch scratch_;
};

}  // namespace

// Linked in place of the real one, whose spare room would hide overruns from the sanitizer.
uint8_t* Scratch::take_bytes(size_t count) {
  void* bytes = nullptr;
  require(!posix_memalign(&bytes, kAlignment, count), "enough memory");
  taken.emplace_back(bytes, std::free);
  return static_cast<uint8_t*>(bytes);
}

}  // namespace stoker

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const stoker::Header header = stoker::parse_header({data, size});
  const int64_t pixels = int64_t{header.size.height} * header.size.width;
  if (header.is_plain_jpeg && pixels <= stoker::kMostPixels)
    stoker::Trial({data, size}, header).run();
  return 0;
}
