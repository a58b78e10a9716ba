#include "jpeg_baseline.h"

#ifdef STOKER_HAS_SEEK_POINTS

#include <algorithm>
#include <cstdio>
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

// Builds each table that the scan uses, once.
template <typename Table>
class Tables {
 public:
  Tables(JHUFF_TBL* const* given, Scratch& scratch)
      : given_(given), tables_(scratch.take<Table>(NUM_HUFF_TBLS)) {}

  // Null unless the table is valid.
  const Table* get(int slot) {
    if (slot < 0 || slot >= NUM_HUFF_TBLS || !given_[slot]) return nullptr;
    if (!is_built_[slot]) {
      is_built_[slot] = tables_[slot].build({given_[slot]->bits + 1, given_[slot]->huffval});
    }
    return is_built_[slot] ? &tables_[slot] : nullptr;
  }

 private:
  JHUFF_TBL* const* given_;
  Table* tables_;
  std::array<bool, NUM_HUFF_TBLS> is_built_{};
};

std::optional<ScanLayout> layout_of(const jpeg_decompress_struct& info, Scratch& scratch) {
  ScanLayout layout{{static_cast<int>(info.MCU_rows_in_scan), static_cast<int>(info.MCUs_per_row)},
                    static_cast<int>(info.restart_interval),
                    info.blocks_in_MCU};
  if (layout.block_count > kMostBlocksInMcu) return std::nullopt;
  Tables<DcTable> dc_tables(info.dc_huff_tbl_ptrs, scratch);
  Tables<AcTable> ac_tables(info.ac_huff_tbl_ptrs, scratch);
  for (int b = 0; b < layout.block_count; ++b) {
    const int c = info.MCU_membership[b];
    layout.blocks[b] = {c, dc_tables.get(info.comp_info[c].dc_tbl_no),
                        ac_tables.get(info.comp_info[c].ac_tbl_no)};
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
      : info_(info), image_(scratch.image(info.num_components, wanted)), y_(wanted.rows.begin) {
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
                             image_.width(), to, image_.plane_stride);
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
    for (int mcu = mcu_columns.begin; mcu < mcu_columns.end; ++mcu) {
      for (int b = 0; b < component.MCU_width; ++b) {
        const int column = mcu * component.MCU_width + b - needed.columns.begin;
        if (column < 0 || column >= needed.columns.length()) continue;
        inverse_dct(&info_, &component, blocks + b * kBlockSize, rows, column * kBlockSide);
      }
      blocks += info_.blocks_in_MCU * kBlockSize;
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
  const std::optional<ScanLayout> layout = layout_of(info, scratch);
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
