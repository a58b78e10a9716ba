#include "memo.h"

#include <algorithm>

namespace stoker {
namespace {

// The start of a pixel record's note.
struct Shape {
  Size source, size;
  // A grey picture has one plane, whatever its channels.
  int32_t channels, planes;
};

// A record's head, its padding and its share of the table.
constexpr size_t kBookkeeping = 112;

}  // namespace

uint64_t stamp_of(const Image& pixels, Scratch& scratch) {
  const ptrdiff_t channels = pixels.channels, height = pixels.height(), width = pixels.width();
  const bool is_planar = pixels.column_stride == 1 && pixels.row_stride == width &&
                         (channels == 1 || pixels.plane_stride == height * width);
  const bool is_interleaved = pixels.plane_stride == 1 && pixels.column_stride == channels &&
                              pixels.row_stride == channels * width;
  uint64_t stamp = digest(bytes_of(std::array<int64_t, 4>{channels, height, width, is_planar}));
  if (is_planar || is_interleaved) {
    return digest({pixels.data, static_cast<size_t>(channels * height * width)}, stamp) | 1;
  }
  const Image copy = copy_of(pixels, scratch);
  for (int c = 0; c < channels; ++c) {
    for (int y = 0; y < height; ++y) {
      stamp = digest({copy.row(c, y), static_cast<size_t>(width)}, stamp);
    }
  }
  return stamp | 1;
}

void PixelMemo::look_up() {
  std::optional<Record> found = stamp ? store->find(key, stamp) : std::nullopt;
  if (!found || found->note.size() < sizeof(Shape)) return;
  Shape shape;
  std::memcpy(&shape, found->note.data(), sizeof shape);
  const auto [height, width] = shape.size;
  const ptrdiff_t plane = static_cast<ptrdiff_t>(height) * width;
  const bool is_whole = height > 0 && width > 0 && shape.channels > 0 &&
                        shape.channels <= kMaxPlanes &&
                        (shape.planes == 1 || shape.planes == shape.channels) &&
                        static_cast<size_t>(plane) * shape.planes == found->payload.size();
  // Damage that is found only after drawing sends a sample to Python, which is slow.
  if (!is_whole || (store->is_damaged() && !store->is_intact(*found))) return;
  store->read_ahead(*found);
  source = shape.source;
  metadata.assign(found->note.begin() + sizeof shape, found->note.end());
  stored = {const_cast<uint8_t*>(found->payload.data()),
            shape.channels,
            Rect::of(shape.size),
            shape.planes == 1 ? 0 : plane,
            width,
            1,
            true};
  record = std::move(found);
}

bool PixelMemo::has_room(Size size) const {
  return stamp && store->has_room(static_cast<size_t>(size.height) * size.width * channels);
}

void PixelMemo::keep(const Image& whole, Scratch& scratch) const {
  const Size size{whole.height(), whole.width()};
  const Shape shape{source, size, whole.channels, whole.plane_stride ? whole.channels : 1};
  const Image from = whole.column_stride == 1 ? whole : copy_of(whole, scratch);
  const size_t bytes = static_cast<size_t>(shape.planes) * size.height * size.width;
  uint8_t* const packed = scratch.take<uint8_t>(bytes);
  uint8_t* to = packed;
  for (int c = 0; c < shape.planes; ++c) {
    for (int y = 0; y < size.height; ++y) to = std::copy_n(from.row(c, y), size.width, to);
  }
  std::vector<uint8_t> note(sizeof shape + metadata.size());
  std::ranges::copy(metadata, std::ranges::copy(bytes_of(shape), note.begin()).out);
  store->put(key, stamp, note, {packed, bytes});
}

std::optional<Image> SeekMemo::decode(uint64_t key, uint64_t stamp, Bytes bytes,
                                      const Header& header, Rect wanted, SeekIndex& index,
                                      Scratch& scratch) const {
  const size_t allowed = store ? static_cast<size_t>(share * bytes.size()) : 0;
  if (allowed <= kBookkeeping) return decode_jpeg(bytes, header, wanted, index, scratch);
  const std::optional<Record> known = store->find(key, stamp);
  const size_t room = known ? known->payload.size() : allowed - kBookkeeping;
  index.room = {scratch.take<uint8_t>(room), room};
  if (known) {
    store->copy(known->payload, index.room.data());
    if (digest(index.room) == known->payload_digest) index.size = room;
  }
  const std::optional<Image> image = decode_jpeg(bytes, header, wanted, index, scratch);
  if (image && index.grew) store->put(key, stamp, {}, index.room.first(index.size));
  return image;
}

std::optional<Image> SeekMemo::decode(uint64_t key, uint64_t stamp, Bytes bytes,
                                      const Header& header, Rect wanted,
                                      const png::Options& options, bool& sought,
                                      Scratch& scratch) const {
  const size_t size = png::scanline_bytes(header, bytes.size());
  if (!size) return std::nullopt;
  std::optional<int> sound_rows;
  if (is_sound(key, stamp)) sound_rows = png::rows_needed(header, options, wanted);
  const auto lines =
      png::inflate_rows(bytes, header, sound_rows, scratch.take<uint8_t>(size), scratch);
  if (!lines) return std::nullopt;
  sought = lines->is_partial;
  if (!sound_rows) note_sound(key, stamp, bytes);
  return png::unfilter(*lines, header, options, wanted, scratch);
}

void SeekMemo::note_sound(uint64_t key, uint64_t stamp, Bytes bytes) const {
  if (store && share * bytes.size() > kBookkeeping) store->put(key, stamp, {}, {});
}

}  // namespace stoker
