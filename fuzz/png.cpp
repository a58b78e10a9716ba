// A libFuzzer target: Pillow must accept whatever PNG the core accepts, and give the same pixels.
#include "png.h"

#include <libdeflate.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>

#include "support.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace stoker {
namespace {

using Buffer = std::vector<uint8_t>;

constexpr int64_t kMostPixels = 1 << 16;
constexpr int kCrops = 3;

// fuzz/png_oracle.py, in a process of its own. It describes the messages.
class Oracle {
 public:
  struct Answer {
    bool accepts, has_late_metadata, has_orientation;
    Buffer values, colours;
  };

  Oracle() {
    const char* python = std::getenv("PYTHON");
    int ends[2];
    require(python && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "PYTHON names an interpreter");
    if (!fork()) {
      close(ends[0]);
      dup2(ends[1], STDIN_FILENO);
      dup2(ends[1], STDOUT_FILENO);
      execlp(python, python, "fuzz/png_oracle.py", nullptr);
      _exit(1);
    }
    close(ends[1]);
    socket_ = ends[0];
  }

  Answer ask(Bytes file) const {
    for (const uint32_t size = file.size(); Bytes part : {bytes_of(size), file}) {
      require(write(socket_, part.data(), part.size()) == std::ssize(part), "the oracle listens");
    }
    const Buffer facts = receive();
    return {facts.at(0) != 0, facts.at(1) != 0, facts.at(2) != 0, receive(), receive()};
  }

 private:
  // libFuzzer's timer interrupts system calls.
  Buffer receive(size_t size) const {
    Buffer bytes(size);
    for (size_t done = 0; done < size;) {
      const ssize_t count = read(socket_, &bytes[done], size - done);
      require(count > 0 || (count < 0 && errno == EINTR), "the oracle answers");
      done += std::max<ssize_t>(count, 0);
    }
    return bytes;
  }

  Buffer receive() const {
    uint32_t size;
    std::memcpy(&size, receive(sizeof size).data(), sizeof size);
    return receive(size);
  }

  int socket_;
};

bool matches(const Image& image, const Buffer& packed, Size size) {
  if (packed.size() != size_t{1} * image.channels * size.height * size.width) return false;
  for (int y = 0; y < image.height(); ++y) {
    const size_t first = (image.area.rows.begin + y) * size.width + image.area.columns.begin;
    for (int c = 0; c < image.channels; ++c) {
      const uint8_t *row = image.row(c, y), *theirs = &packed[first * image.channels + c];
      for (int x = 0; x < image.width(); ++x) {
        if (row[x] != theirs[x * image.channels]) return false;
      }
    }
  }
  return true;
}

void try_file(Bytes bytes, const Header& header) {
  static const Oracle oracle;
  Scratch scratch;
  const size_t size = png::scanline_bytes(header, bytes.size());
  const auto inflate = [&](std::optional<int> sound_rows) {
    taken.clear();
    return png::inflate_rows(bytes, header, sound_rows, scratch.take<uint8_t>(size), scratch);
  };
  std::optional<png::Scanlines> lines = size ? inflate(std::nullopt) : std::nullopt;
  if (!lines) return;
  const Oracle::Answer answer = oracle.ask(bytes);
  require(answer.accepts, "Pillow accepts the file");
  require(lines->has_late_metadata || !answer.has_late_metadata, "late metadata is noticed");
  require(header.hints & kMayBeTurned || !answer.has_orientation, "an orientation is noticed");

  Choices choices(bytes);
  const png::Options values{.planes = planes_of(header)}, colours;
  for (int i = 0; i <= kCrops; ++i) {
    choices.pick_kernels();
    const Rect wanted = i ? choices.crop(header.size) : Rect::of(header.size);
    if (i) require((lines = inflate(wanted.rows.end)).has_value(), "a sound file stays sound");
    const bool in_colour = png::can_decode(header, colours) && choices.below(2);
    const auto image = png::unfilter(*lines, header, in_colour ? colours : values, wanted, scratch);
    require(image && matches(*image, in_colour ? answer.colours : answer.values, header.size),
            "Pillow's pixels");
  }
}

// Changes a file below its checksums, which would stop nearly every blind change.
class Mutator {
 public:
  Mutator(Bytes file, unsigned seed) : choices_(seed) {
    png::Chunks chunks(file);
    while (const auto chunk = chunks.next()) {
      Buffer& own = chunks_.emplace_back(chunk->name.begin(), chunk->name.end());
      own.insert(own.end(), chunk->body.begin(), chunk->body.end());
    }
  }

  // Returns nothing for a change that is left to libFuzzer.
  Buffer run() {
    if (chunks_.empty()) return {};
    const int kind = choices_.below(10);
    if (kind == 0) return {};
    if (kind == 1) chunks_.erase(chunks_.begin() + choices_.below(chunks_.size()));
    if (kind == 2) {
      const Buffer copy = any_chunk();
      chunks_.insert(chunks_.begin() + choices_.below(chunks_.size()), copy);
    }
    if (kind == 3 || kind == 4) mutate(any_chunk(), kName);
    if (kind == 5) mutate(chunks_.front(), kName);
    if (kind >= 5) mutate_pixels(kind >= 8);
    return join();
  }

 private:
  static constexpr size_t kName = 4, kMostGrowth = 64, kMostInflated = 5 * kMostPixels;

  static void append_32(Buffer& to, uint32_t value) {
    for (int shift = 24; shift >= 0; shift -= 8) to.push_back(value >> shift);
  }

  static bool is_data(const Buffer& chunk) { return !std::memcmp(chunk.data(), "IDAT", kName); }

  Buffer& any_chunk() { return chunks_[choices_.below(chunks_.size())]; }

  // Often it keeps the length, which most formats here depend on.
  void mutate(Buffer& bytes, size_t least) {
    const size_t size = bytes.size(), most = size + (size && choices_.below(3) ? 0 : kMostGrowth);
    bytes.resize(most);
    bytes.resize(std::max(LLVMFuzzerMutate(bytes.data(), size, most), least));
  }

  // Changes the rows or their deflate stream, and then makes the Adler sum and the pieces anew.
  void mutate_pixels(bool in_stream) {
    static const auto inflater = libdeflate_alloc_decompressor();
    static const std::array deflaters{libdeflate_alloc_compressor(1),
                                      libdeflate_alloc_compressor(6)};
    static Buffer inflated(kMostInflated);
    constexpr size_t kHead = 2, kSum = 4;
    const size_t place = std::ranges::find_if(chunks_, is_data) - chunks_.begin();
    Buffer stream;
    for (const Buffer& own : chunks_) {
      if (is_data(own)) stream.insert(stream.end(), own.begin() + kName, own.end());
    }
    if (stream.size() <= kHead + kSum) return;
    if (in_stream) mutate(stream, kHead + kSum);
    size_t used, size;
    if (!libdeflate_deflate_decompress_ex(inflater, &stream[kHead], stream.size() - kHead,
                                          inflated.data(), inflated.size(), &used, &size)) {
      Buffer rows(inflated.begin(), inflated.begin() + size);
      if (!in_stream) {
        mutate(rows, 1);
        fit_to_header(rows);
        stream.resize(kHead + 2 * rows.size() + kMostGrowth);
        used = libdeflate_deflate_compress(deflaters[choices_.below(2)], rows.data(), rows.size(),
                                           &stream[kHead], stream.size() - kHead);
      }
      stream.resize(kHead + used);
      append_32(stream, libdeflate_adler32(1, rows.data(), rows.size()));
    }
    std::erase_if(chunks_, is_data);
    const size_t cut = choices_.below(2) ? choices_.below(stream.size() + 1) : 0;
    for (Bytes piece : {Bytes(stream).subspan(cut), Bytes(stream).first(cut)}) {
      Buffer& own = *chunks_.insert(chunks_.begin() + place, {'I', 'D', 'A', 'T'});
      own.insert(own.end(), piece.begin(), piece.end());
      if (!cut) break;
    }
  }

  // Mostly it gives the rows the length and the filters that the header allows.
  void fit_to_header(Buffer& rows) {
    const Buffer file = join();
    const Header header = parse_header(file);
    const auto [height, width] = header.size;
    if (!header.is_plain_png || int64_t{height} * width > kMostPixels || !choices_.below(8)) return;
    const int bits = header.depth < 8 ? header.depth : 8 * planes_of(header);
    const size_t stride = 1 + (width * bits + 7) / 8;
    rows.resize(stride * height);
    for (size_t at = 0; at < rows.size(); at += stride) rows[at] %= kRowFilters;
  }

  Buffer join() const {
    Buffer file(png::kStart.begin(), png::kStart.begin() + png::kSignatureBytes);
    for (const Buffer& own : chunks_) {
      append_32(file, own.size() - kName);
      file.insert(file.end(), own.begin(), own.end());
      append_32(file, libdeflate_crc32(0, own.data(), own.size()));
    }
    return file;
  }

  Choices choices_;
  // Each is a name and a body.
  std::vector<Buffer> chunks_;
};

}  // namespace
}  // namespace stoker

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  const stoker::Buffer file = stoker::Mutator({data, size}, seed).run();
  if (file.empty() || file.size() > most) return LLVMFuzzerMutate(data, size, most);
  return std::ranges::copy(file, data).out - data;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const stoker::Header header = stoker::parse_header({data, size});
  const int64_t pixels = int64_t{header.size.height} * header.size.width;
  if (header.is_plain_png && pixels <= stoker::kMostPixels) stoker::try_file({data, size}, header);
  return 0;
}
