#include "jpeg_writer.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

namespace stoker::digests {
namespace {

constexpr int kEndOfBlock = 0x00, kSixteenZeros = 0xf0;

// How many codes have 1 bit, 2 bits and so on.
using CodeCounts = std::array<uint8_t, 16>;

struct HuffmanCode {
  HuffmanCode(CodeCounts by_length, std::vector<uint8_t> in_order)
      : counts(by_length), symbols(std::move(in_order)) {
    auto symbol = symbols.begin();
    for (int length = 1, code = 0; length <= 16; ++length, code *= 2) {
      for (int i = 0; i < counts[length - 1]; ++i, ++symbol) {
        codes[*symbol] = code++;
        lengths[*symbol] = length;
      }
    }
  }

  CodeCounts counts;
  std::vector<uint8_t> symbols;
  std::array<int, kLevels> codes{}, lengths{};
};

HuffmanCode dc_code() {
  return {{0, 1, 5, 1, 1, 1, 1, 1, 1}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}};
}

// Short runs of zeros and small values get the short codes, as they do in photos.
HuffmanCode ac_code() {
  std::vector<uint8_t> symbols{kSixteenZeros, kEndOfBlock};
  for (int run = 0; run < 16; ++run) {
    for (int bits = 1; bits <= 10; ++bits) symbols.push_back(16 * run + bits);
  }
  std::ranges::stable_sort(symbols, {}, [](int symbol) { return symbol / 16 + symbol % 16; });
  return {{0, 2, 1, 3, 3, 2, 4, 3, 5, 5, 4, 4, 0, 0, 1, 125}, symbols};
}

class JpegWriter {
 public:
  JpegWriter(const JpegSettings& settings, Rng& rng) : settings_(settings), rng_(rng) {}

  std::vector<uint8_t> write() {
    put_marker(0xd8);
    put_tables();
    put_frame();
    put_scan();
    put_marker(0xd9);
    return std::move(file_);
  }

 private:
  void put_tables() {
    std::vector<int> steps{0};
    for (int& step : steps_) steps.push_back(step = rng_.integer(1, settings_.coarseness));
    put_segment(0xdb, steps);
    for (const HuffmanCode* code : {&dc_, &ac_}) {
      std::vector<int> table{code == &ac_ ? 0x10 : 0};
      for (int count : code->counts) table.push_back(count);
      for (int symbol : code->symbols) table.push_back(symbol);
      put_segment(0xc4, table);
    }
    put_segment(0xdd, {0, settings_.restart_interval});
  }

  void put_frame() {
    const auto [height, width] = settings_.size;
    const int channels = settings_.channels;
    std::vector<int> frame{8, height / 256, height % 256, width / 256, width % 256, channels};
    std::vector<int> scan{channels};
    for (int c = 0; c < channels; ++c) {
      const Size blocks = c ? Size{1, 1} : settings_.sampling;
      for (int byte : {c + 1, 16 * blocks.width + blocks.height, 0}) frame.push_back(byte);
      for (int byte : {c + 1, 0}) scan.push_back(byte);
    }
    for (int byte : {0, 63, 0}) scan.push_back(byte);
    put_segment(0xc0, frame);
    put_segment(0xda, scan);
  }

  void put_scan() {
    const auto [down, across] = settings_.sampling;
    const auto [height, width] = settings_.size;
    const int units = ((height - 1) / (8 * down) + 1) * ((width - 1) / (8 * across) + 1);
    const int interval = settings_.restart_interval;
    std::array<int, kMaxChannels> means{};
    for (int unit = 0; unit < units; ++unit) {
      if (interval && unit && unit % interval == 0) {
        put_marker(0xd0 + (unit / interval - 1) % 8);
        means = {};
      }
      for (int c = 0; c < settings_.channels; ++c) {
        for (int block = 0; block < (c ? 1 : down * across); ++block) put_block(means[c]);
      }
    }
  }

  void put_block(int& mean) {
    const int before = mean;
    mean = rng_.integer(-1000, 1000) / steps_[0];
    put_value(dc_, 0, mean - before);
    const int last = rng_.integer(0, settings_.detail);
    int run = 0;
    for (int place = 1; place < 64; ++place) {
      const int most = place <= last ? (256 >> rng_.integer(0, 3)) / place / steps_[place] + 1 : 0;
      if (const int value = rng_.integer(-most, most)) {
        for (; run >= 16; run -= 16) put_symbol(ac_, kSixteenZeros);
        put_value(ac_, std::exchange(run, 0), value);
      } else {
        ++run;
      }
    }
    if (run) put_symbol(ac_, kEndOfBlock);
  }

  void put_value(const HuffmanCode& code, int run, int value) {
    const int bits = std::bit_width<unsigned>(std::abs(value));
    put_symbol(code, 16 * run + bits);
    put_bits(value - (value < 0), bits);
  }

  void put_symbol(const HuffmanCode& code, int symbol) {
    put_bits(code.codes[symbol], code.lengths[symbol]);
  }

  void put_bits(int bits, int count) {
    pending_ = pending_ << count | (bits & ((1 << count) - 1));
    for (pending_count_ += count; pending_count_ >= 8;) {
      file_.push_back(pending_ >> (pending_count_ -= 8));
      if (file_.back() == 0xff) file_.push_back(0);
    }
  }

  void put_marker(uint8_t marker) {
    put_bits(-1, -pending_count_ & 7);
    file_.push_back(0xff);
    file_.push_back(marker);
  }

  void put_segment(uint8_t marker, const std::vector<int>& bytes) {
    put_marker(marker);
    file_.push_back((bytes.size() + 2) / 256);
    file_.push_back((bytes.size() + 2) % 256);
    for (int byte : bytes) file_.push_back(byte);
  }

  const JpegSettings& settings_;
  Rng& rng_;
  const HuffmanCode dc_ = dc_code(), ac_ = ac_code();
  std::array<int, 64> steps_{};
  std::vector<uint8_t> file_;
  uint32_t pending_ = 0;
  int pending_count_ = 0;
};

}  // namespace

std::vector<uint8_t> random_jpeg(const JpegSettings& settings, Rng& rng) {
  return JpegWriter(settings, rng).write();
}

}  // namespace stoker::digests
