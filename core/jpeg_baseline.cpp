#include "jpeg_baseline.h"

#ifdef STOKER_HAS_SEEK_POINTS

#include <algorithm>
#include <cstdio>
#include <cstring>
// jpeglib.h needs FILE to be declared first. The macro makes it include jpegint.h.
#define JPEG_INTERNALS
#include <jpeglib.h>

#include "jpeg_planes.h"
#include "jpeg_scan.h"
#include "kernels.h"

namespace stoker::jpeg {
namespace {

// Few enough for their coefficients to stay in the nearest cache, beside the Huffman tables.
constexpr int kBlocksAtOnce = 48;

// Most encoders write the same tables into every file, so a thread keeps the ones it last built.
// The library has made sure that the slot is in range and defined. Null for an invalid table.
template <typename Table>
const Table* table_in(int slot, JHUFF_TBL* const* given) {
  struct Kept {
    Definition definition;
    bool is_valid = false;
    Table table;
  };
  thread_local const auto slots = std::make_unique<Kept[]>(NUM_HUFF_TBLS);
  Definition definition;
  std::copy_n(given[slot]->bits + 1, kLongestCode, definition.counts.begin());
  std::copy_n(given[slot]->huffval, kMostSymbols, definition.symbols.begin());
  Kept& kept = slots[slot];
  if (!kept.is_valid || kept.definition != definition) {
    kept.definition = definition;
    kept.is_valid = kept.table.build(definition);
  }
  return kept.is_valid ? &kept.table : nullptr;
}

std::optional<ScanLayout> layout_of(const jpeg_decompress_struct& info) {
  ScanLayout layout{{static_cast<int>(info.MCU_rows_in_scan), static_cast<int>(info.MCUs_per_row)},
                    static_cast<int>(info.restart_interval),
                    info.blocks_in_MCU};
  if (layout.block_count > kMostBlocksInMcu) return std::nullopt;
  for (int b = 0; b < layout.block_count; ++b) {
    const int c = info.MCU_membership[b];
    layout.blocks[b] = {c, table_in<DcTable>(info.comp_info[c].dc_tbl_no, info.dc_huff_tbl_ptrs),
                        table_in<AcTable>(info.comp_info[c].ac_tbl_no, info.ac_huff_tbl_ptrs)};
    if (!layout.blocks[b].dc || !layout.blocks[b].ac) return std::nullopt;
  }
  return layout;
}

Span covering(Span a, Span b) { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }

Span in_units_of(Span span, int unit) { return {span.begin / unit, (span.end + unit - 1) / unit}; }

// Turns blocks of coefficients into the wanted pixels, one row of MCUs after another.
class Canvas {
 public:
  Canvas(jpeg_decompress_struct& info, Rect wanted, Scratch& scratch)
      : info_(info),
        image_(scratch.image(info.out_color_components, wanted)),
        y_(wanted.rows.begin) {
    const Size picture{static_cast<int>(info.image_height), static_cast<int>(info.image_width)};
    for (int c = 0; c < image_.channels; ++c) {
      const jpeg_component_info& component = info.comp_info[c];
      const Size scale{info.max_v_samp_factor / component.v_samp_factor,
                       info.max_h_samp_factor / component.h_samp_factor};
      planes_[c] = Plane(picture, scale, component.MCU_height * kBlockSide, wanted, scratch);
      const Rect own{in_units_of(planes_[c].blocks().rows, component.MCU_height),
                     in_units_of(planes_[c].blocks().columns, component.MCU_width)};
      mcus_ = c ? Rect{covering(mcus_.rows, own.rows), covering(mcus_.columns, own.columns)} : own;
    }
  }

  // The MCUs that the wanted pixels depend on.
  Rect mcus() const { return mcus_; }
  Image image() const { return image_.channels == 1 ? image_.repeated(3) : image_; }

  void transform(int mcu_row, Span mcu_columns, int16_t* blocks) {
    for (int c = 0; c < image_.channels; ++c) {
      const jpeg_component_info& component = info_.comp_info[c];
      for (int r = 0; r < component.MCU_height; ++r) {
        transform_row(c, mcu_row * component.MCU_height + r, mcu_columns, blocks);
        blocks += component.MCU_width * kBlockSize;
      }
    }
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
  void transform_row(int c, int block_row, Span mcu_columns, int16_t* blocks) {
    const Rect needed = planes_[c].blocks();
    if (block_row < needed.rows.begin || block_row >= needed.rows.end) return;
    JSAMPROW rows[kBlockSide];
    for (int r = 0; r < kBlockSide; ++r) rows[r] = planes_[c].row(block_row * kBlockSide + r);
    jpeg_component_info& component = info_.comp_info[c];
    const auto inverse_dct = info_.idct->inverse_DCT[c];
    const int across = component.MCU_width, per_mcu = info_.blocks_in_MCU;
    const unsigned width = needed.columns.length() * kBlockSide;
    // Wraps around left of the needed blocks, which so fail the same test as those on the right.
    unsigned x = (mcu_columns.begin * across - needed.columns.begin) * kBlockSide;
    for (int mcu = 0; mcu < mcu_columns.length(); ++mcu, blocks += per_mcu * kBlockSize) {
      for (int b = 0; b < across; ++b, x += kBlockSide) {
        if (x < width) inverse_dct(&info_, &component, blocks + b * kBlockSize, rows, x);
      }
    }
  }

  bool is_ready(int mcu_row) const {
    for (int c = 0; c < image_.channels; ++c) {
      const int rows = (mcu_row + 1) * info_.comp_info[c].MCU_height * kBlockSide;
      if (planes_[c].last_row_for(y_) >= rows) return false;
    }
    return true;
  }

  jpeg_decompress_struct& info_;
  Image image_;
  std::array<Plane, kMaxChannels> planes_;
  Rect mcus_;
  int y_;
};

}  // namespace

bool is_baseline(const jpeg_decompress_struct& info) {
  if (info.progressive_mode || info.arith_code || info.data_precision != 8) return false;
  if (info.jpeg_color_space != JCS_YCbCr && info.jpeg_color_space != JCS_GRAYSCALE) return false;
  if (info.comps_in_scan != info.num_components) return false;
  for (int c = 0; c < info.num_components; ++c) {
    const jpeg_component_info& component = info.comp_info[c];
    if (info.cur_comp_info[c] != &component || info.max_h_samp_factor % component.h_samp_factor ||
        info.max_v_samp_factor % component.v_samp_factor) {
      return false;
    }
  }
  return true;
}

std::optional<Image> decode_baseline(jpeg_decompress_struct& info, Bytes bytes, Rect wanted,
                                     SeekIndex& index, Scratch& scratch) {
  if (wanted.rows.length() <= 0 || wanted.columns.length() <= 0) return std::nullopt;
  const std::optional<ScanLayout> layout = layout_of(info);
  if (!layout) return std::nullopt;
  Scan scan(*layout, index);
  if (!scan.open(bytes, scratch)) return std::nullopt;
  Canvas canvas(info, wanted, scratch);
  const auto [rows, columns] = canvas.mcus();
  const int at_once = kBlocksAtOnce / layout->block_count;
  int16_t* blocks = scratch.take<int16_t>(kBlocksAtOnce * kBlockSize);
  for (int row = rows.begin; row < rows.end; ++row) {
    if (!scan.seek(row * layout->mcus.width + columns.begin)) return std::nullopt;
    for (int column = columns.begin; column < columns.end; column += at_once) {
      const int count = std::min(at_once, columns.end - column);
      std::fill_n(blocks, count * layout->block_count * kBlockSize, 0);
      if (!scan.read(count, blocks)) return std::nullopt;
      canvas.transform(row, {column, column + count}, blocks);
    }
    canvas.finish_rows(row);
  }
  return canvas.image();
}

}  // namespace stoker::jpeg

#endif
