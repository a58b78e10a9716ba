// The last step: from levels to the values and the layout that the batch holds.
#pragma once

#include <span>
#include <vector>

#include "resample.h"

namespace stoker {

// A guess that a channel's table is (level * scale - shift) / divisor. It is checked, not trusted.
struct Formula {
  double scale, shift, divisor;
};

// With a few such buffers under way, each leaves the cache before anyone reads it.
constexpr size_t kStreamingBytes = 4 << 20;

class Output {
 public:
  // Bytes, unchanged unless there is a table with 256 entries for each channel.
  Output(int channels, bool interleaved, std::span<const uint8_t> table);
  // Floats, from a table with 256 entries and a formula for each channel.
  Output(bool interleaved, std::span<const float> table, std::span<const Formula> formulas);
  // One channel of integers with this many bytes. The image has their low bytes, and perhaps a
  // second plane with the next ones.
  explicit Output(int integer_bytes);

  int channels() const { return channels_; }
  size_t bytes(Size size) const;
  // An image with one channel is repeated to as many as the output has.
  void write(Image image, uint8_t* to, bool bypass_cache, Scratch& scratch) const;
  // Writes the pass's result, mirrored if asked, where one kernel can do both. False otherwise.
  bool write_fused(const VerticalPass& pass, bool mirrored, uint8_t* to, bool bypass_cache,
                   Scratch& scratch) const;
  // Overwrites a box of written floats with one value a channel.
  void paint(Size size, Rect box, const double* values, uint8_t* to) const;

 private:
  void write_interleaved(const Image& image, uint8_t* to, Scratch& scratch) const;
  void write_bytes(const Image& image, int channel, uint8_t* to) const;

  int channels_;
  bool interleaved_;
  int integer_bytes_ = 1;
  std::vector<uint8_t> byte_table_;
  std::vector<FloatLevels> float_levels_;
};

}  // namespace stoker
