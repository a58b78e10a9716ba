#include "jpeg_frame.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "jpeg_huffman.h"
#include "jpeg_segments.h"

namespace stoker::jpeg {
namespace {

using namespace std::string_view_literals;

constexpr int kLongestSide = 65500, kMostSampling = 4, kLargestDcSymbol = 15;

int step_at(Bytes steps, int place) {
  return steps.size() == kBlockSize ? steps[place] : read_16(steps, 2 * place);
}

bool are_usable_steps(Bytes steps) {
  for (int place = 0; place < kBlockSize && !steps.empty(); ++place) {
    if (step_at(steps, place) > INT16_MAX) return false;
  }
  return !steps.empty();
}

// The code of all ones is reserved.
bool is_prefix_code(Bytes codes) {
  if (codes.empty()) return false;
  int taken = 0;
  for (const int count : codes.first(kLongestCode)) taken = 2 * taken + count;
  return taken < 1 << kLongestCode;
}

// Each method returns false for what read_frame() does not take.
class FrameReader {
 public:
  std::optional<Frame> read(Bytes file) {
    Segments segments(file);
    while (const auto segment = segments.next()) {
      if (segment->marker == kStartOfScan) {
        frame_.scan = file.subspan(segments.position());
        if (read_components() && read_scan(segment->body) && is_grey_or_ycc()) return frame_;
        break;
      }
      if (!note(segment->marker, segment->body)) break;
    }
    return std::nullopt;
  }

 private:
  // In the frame's segment, and in the scan's: the bytes before the components, and those of each.
  static constexpr size_t kFrameStart = 6, kFrameEntry = 3, kScanStart = 1, kScanEntry = 2;

  bool note(uint8_t marker, Bytes body) {
    switch (marker) {
      case kBaselineFrame:
      case kExtendedFrame:
        return std::exchange(frame_body_, body).empty() && !body.empty();
      case kQuantisationTables:
        return note_steps(body);
      case kHuffmanTables:
        return note_codes(body);
      case kRestartInterval:
        if (body.size() == 2) frame_.restart_interval = read_16(body, 0);
        return body.size() == 2;
      case kJfif:
        if (body.size() < 14 || !starts_with(body, "JFIF\0"sv)) return true;
        is_jfif_ = true;
        return body[5] == 1;  // the major version
      case kAdobe:
        if (body.size() >= 12 && starts_with(body, "Adobe")) adobe_transform_ = body[11];
        return true;
      default:
        return marker == kComment || (marker >= kFirstApplication && marker <= kLastApplication);
    }
  }

  bool note_steps(Bytes body) {
    while (!body.empty()) {
      const size_t slot = body[0] & 15, size = kBlockSize * (body[0] >> 4 ? 2 : 1);
      if (slot >= kTableSlots || body.size() <= size) return false;
      steps_[slot] = body.subspan(1, size);
      body = body.subspan(1 + size);
    }
    return true;
  }

  bool note_codes(Bytes body) {
    while (body.size() > kLongestCode) {
      const size_t slot = body[0] & 15, kind = body[0] >> 4;
      body = body.subspan(1);
      const size_t symbols = std::accumulate(body.begin(), body.begin() + kLongestCode, 0);
      const size_t size = kLongestCode + symbols;
      if (slot >= kTableSlots || kind > 1 || symbols > kMostSymbols || size > body.size()) {
        return false;
      }
      (kind ? ac_codes_ : dc_codes_)[slot] = body.first(size);
      body = body.subspan(size);
    }
    return body.empty();
  }

  Bytes frame_entry(int c) const { return frame_body_.subspan(kFrameStart + c * kFrameEntry); }
  int id(int c) const { return frame_entry(c)[0]; }

  bool read_components() {
    const Bytes body = frame_body_;
    if (body.size() < kFrameStart || body[0] != 8) return false;
    const Size size = frame_.size = {read_16(body, 1), read_16(body, 3)};
    const int count = frame_.component_count = body[5];
    if (!size.height || !size.width || std::max(size.height, size.width) > kLongestSide)
      return false;
    if ((count != 1 && count != 3) || body.size() != kFrameStart + count * kFrameEntry)
      return false;
    Size& most = frame_.mcu_blocks;
    int total = 0;
    for (int c = 0; c < count; ++c) {
      const int across = frame_entry(c)[1] >> 4, down = frame_entry(c)[1] & 15;
      const int slot = frame_entry(c)[2];
      if (!across || !down || std::max(across, down) > kMostSampling) return false;
      if (slot >= kTableSlots || !are_usable_steps(steps_[slot])) return false;
      // A lone component's blocks come one by one, whatever its sampling.
      const Size blocks = count == 1 ? Size{1, 1} : Size{down, across};
      frame_.components[c].blocks = blocks;
      frame_.components[c].steps = steps_[slot];
      most = {std::max(most.height, blocks.height), std::max(most.width, blocks.width)};
      total += blocks.height * blocks.width;
    }
    const auto divides = [&](const Component& own) {
      return most.height % own.blocks.height == 0 && most.width % own.blocks.width == 0;
    };
    return total <= kMostBlocksInMcu &&
           std::all_of(frame_.components.begin(), frame_.components.begin() + count, divides);
  }

  bool read_scan(Bytes body) {
    constexpr auto kAllCoefficients = "\0\x3f\0"sv;
    const int count = frame_.component_count;
    const size_t end = kScanStart + count * kScanEntry;
    if (body.size() != end + kAllCoefficients.size() || body[0] != count) return false;
    for (int c = 0; c < count; ++c) {
      const Bytes entry = body.subspan(kScanStart + c * kScanEntry);
      if (entry[0] != id(c) || (count > 1 && id(c) == id((c + 1) % count))) return false;
      if (!choose_codes(frame_.components[c], entry[1] >> 4, entry[1] & 15)) return false;
    }
    return starts_with(body.subspan(end), kAllCoefficients);
  }

  bool choose_codes(Component& component, int dc_slot, int ac_slot) const {
    if (dc_slot >= kTableSlots || ac_slot >= kTableSlots) return false;
    component.dc_slot = dc_slot;
    component.ac_slot = ac_slot;
    component.dc_codes = dc_codes_[dc_slot];
    component.ac_codes = ac_codes_[ac_slot];
    return is_prefix_code(component.dc_codes) && is_prefix_code(component.ac_codes) &&
           std::ranges::all_of(component.dc_codes.subspan(kLongestCode),
                               [](int symbol) { return symbol <= kLargestDcSymbol; });
  }

  // The file need not say, and this is how libjpeg guesses.
  bool is_grey_or_ycc() const {
    if (frame_.component_count == 1 || is_jfif_) return true;
    if (adobe_transform_) return *adobe_transform_ == 1;
    return !(id(0) == 'R' && id(1) == 'G' && id(2) == 'B');
  }

  Frame frame_;
  Bytes frame_body_;
  std::array<Bytes, kTableSlots> steps_, dc_codes_, ac_codes_;
  bool is_jfif_ = false;
  std::optional<int> adobe_transform_;
};

}  // namespace

std::optional<Frame> read_frame(Bytes file) { return FrameReader().read(file); }

BlockPair steps_of(const Component& component) {
  BlockPair steps;
  for (int place = 0; place < kBlockSize; ++place) {
    steps.values[kZigzag[place]] = steps.values[kZigzag[place] + BlockPair::kSecond] =
        step_at(component.steps, place);
  }
  return steps;
}

}  // namespace stoker::jpeg
