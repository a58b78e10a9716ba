#include "jpeg_baseline.h"

#include <algorithm>
#include <cstring>

#include "jpeg_planes.h"
#include "jpeg_scan.h"
#include "kernels.h"

namespace stoker::jpeg {
namespace {

Span covering(Span a, Span b) { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }

Span in_units_of(Span span, int unit) { return {span.begin / unit, divide_up(span.end, unit)}; }

// The coefficients of a run of MCUs, sorted into rows of blocks. They are zero between runs.
class Coefficients {
 public:
  Coefficients(const Frame& frame, Scratch& scratch) : pairs_(scratch.take<BlockPair>(kPairs)) {
    std::fill_n(pairs_, kPairs, BlockPair{});
    const std::span components(frame.components.data(), frame.component_count);
    int per_mcu = 0;
    for (const Component& own : components) per_mcu += own.blocks.height * own.blocks.width;
    most_mcus_ = kPairs / per_mcu * 2;
    int in_mcu = 0;
    for (size_t c = 0; c < components.size(); ++c) {
      const auto [down, across] = components[c].blocks;
      first_rows_[c] = pairs_ + in_mcu * most_mcus_ / 2;
      row_lengths_[c] = across * most_mcus_ / 2;
      for (int r = 0; r < down; ++r, in_mcu += across) {
        for (int x = 0; x < across * most_mcus_; ++x) {
          blocks_[x / across * per_mcu + in_mcu + x % across] =
              &row(c, r)[x / 2].values[x % 2 * BlockPair::kSecond];
        }
      }
    }
  }

  int most_mcus() const { return most_mcus_; }
  // Where each block goes, in the order of the file.
  int16_t* const* blocks() const { return blocks_.data(); }
  BlockPair* row(int component, int r) const {
    return first_rows_[component] + r * row_lengths_[component];
  }

 private:
  // Few enough to stay in the nearest cache, beside the Huffman tables.
  static constexpr int kPairs = 24;

  BlockPair* pairs_;
  int most_mcus_;
  std::array<BlockPair*, kMaxChannels> first_rows_;
  std::array<int, kMaxChannels> row_lengths_;
  std::array<int16_t*, 2 * kPairs> blocks_;
};

// Turns coefficients into the wanted pixels, one row of MCUs after another.
class Canvas {
 public:
  Canvas(const Frame& frame, int channels, Rect wanted, Scratch& scratch)
      : frame_(frame), image_(scratch.image(channels, wanted)), y_(wanted.rows.begin) {
    for (int c = 0; c < channels; ++c) {
      const Size blocks = frame.components[c].blocks, most = frame.mcu_blocks;
      planes_[c] =
          Plane(frame.size, {most.height / blocks.height, most.width / blocks.width}, wanted);
      steps_[c] = steps_of(frame.components[c]);
      const Rect own{in_units_of(planes_[c].blocks().rows, blocks.height),
                     in_units_of(planes_[c].blocks().columns, blocks.width)};
      mcus_ = c ? Rect{covering(mcus_.rows, own.rows), covering(mcus_.columns, own.columns)} : own;
    }
    for (int c = 0; c < channels; ++c) {
      const auto [down, across] = frame.components[c].blocks;
      planes_[c].allocate(down, {mcus_.columns.begin * across, mcus_.columns.end * across},
                          scratch);
    }
  }

  // The MCUs that the wanted pixels depend on.
  Rect mcus() const { return mcus_; }
  Image image() const { return image_.channels == 1 ? image_.repeated(3) : image_; }

  // False if a block is out of the inverse DCT's range.
  bool transform(int mcu_row, Span mcu_columns, const Coefficients& coefficients) {
    for (int c = 0; c < frame_.component_count; ++c) {
      const auto [down, across] = frame_.components[c].blocks;
      const int count = (mcu_columns.length() * across + 1) / 2;
      const int x = (mcu_columns.begin - mcus_.columns.begin) * across * kBlockSide;
      const Plane& plane = planes_[c];
      const Span needed = plane.blocks().rows;
      for (int r = 0, row = mcu_row * down; r < down; ++r, ++row) {
        BlockPair* const pairs = coefficients.row(c, r);
        if (row < needed.begin || row >= needed.end) {
          std::fill_n(pairs, count, BlockPair{});
        } else if (!kernels().inverse_dct(pairs, count, steps_[c], plane.row(row * kBlockSide) + x,
                                          plane.row_stride())) {
          return false;
        }
      }
    }
    return true;
  }

  // Writes every row of pixels that needs no later row of MCUs.
  void finish_rows(int mcu_row) {
    for (; y_ < image_.area.rows.end && is_ready(mcu_row); ++y_) {
      uint8_t* to = image_.row(0, y_ - image_.area.rows.begin);
      if (image_.channels == 1) {
        std::memcpy(to, planes_[0].pixels(y_), image_.width());
      } else {
        kernels().ycc_to_rgb(planes_[0].pixels(y_), planes_[1].pixels(y_), planes_[2].pixels(y_),
                             image_.width(), to, to + image_.plane_stride,
                             to + 2 * image_.plane_stride);
      }
    }
  }

 private:
  bool is_ready(int mcu_row) const {
    for (int c = 0; c < image_.channels; ++c) {
      const int rows = (mcu_row + 1) * frame_.components[c].blocks.height * kBlockSide;
      if (planes_[c].last_row_for(y_) >= rows) return false;
    }
    return true;
  }

  const Frame& frame_;
  Image image_;
  std::array<Plane, kMaxChannels> planes_;
  std::array<BlockPair, kMaxChannels> steps_;
  Rect mcus_;
  int y_;
};

}  // namespace

std::optional<Image> decode_baseline(const Frame& frame, int channels, Rect wanted,
                                     SeekIndex& index, Scratch& scratch) {
  if (wanted.rows.length() <= 0 || wanted.columns.length() <= 0) return std::nullopt;
  Scan scan(frame, index);
  if (!scan.open(scratch)) return std::nullopt;
  Canvas canvas(frame, channels, wanted, scratch);
  const Coefficients coefficients(frame, scratch);
  const auto [rows, columns] = canvas.mcus();
  for (int row = rows.begin; row < rows.end; ++row) {
    if (!scan.seek(row, columns.begin)) return std::nullopt;
    for (int column = columns.begin; column < columns.end; column += coefficients.most_mcus()) {
      const Span run{column, std::min(column + coefficients.most_mcus(), columns.end)};
      if (!scan.read(run.length(), coefficients.blocks())) return std::nullopt;
      if (!canvas.transform(row, run, coefficients)) return std::nullopt;
    }
    canvas.finish_rows(row);
  }
  return canvas.image();
}

}  // namespace stoker::jpeg
