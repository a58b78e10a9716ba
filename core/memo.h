// One sample's dealings with the stores: its pixels after the fixed steps, and its seek points.
#pragma once

#include <string>

#include "file.h"
#include "jpeg.h"
#include "png.h"
#include "store.h"

namespace stoker {

// Stands for an array's contents, as a file's stamp does for a file's.
uint64_t stamp_of(const Image& pixels, Scratch& scratch);

struct PixelMemo {
  Store* store = nullptr;
  uint64_t key = 0;
  // Zero if the source may be changing.
  uint64_t stamp = 0;
  // The upright picture's size.
  Size source;
  // How many the pixels have when they are kept.
  int channels = kMaxChannels;
  // Python's description of the picture's metadata.
  std::string metadata;
  // If the store has the sample. The pixels point into the store, and nothing may write to them.
  std::optional<Record> record;
  Image stored;

  void look_up();
  bool has_room(Size size) const;
  void keep(const Image& whole, Scratch& scratch) const;
};

struct SeekMemo {
  Store* store = nullptr;
  // The most that a file's index may take, with its bookkeeping, as a part of the file's size.
  double share = 0;

  // Decodes with what is known about the file, and remembers what that adds. A wrong index gives
  // wrong pixels, so the key or the stamp must come from the bytes, and not from the file's dates.
  std::optional<Image> decode(uint64_t key, uint64_t stamp, Bytes bytes, const Header& header,
                              Rect wanted, SeekIndex& index, Scratch& scratch) const;
  // A PNG has no seek points. An empty record says that it is sound, so that inflating may stop.
  std::optional<Image> decode(uint64_t key, uint64_t stamp, Bytes bytes, const Header& header,
                              Rect wanted, const png::Options& options, bool& sought,
                              Scratch& scratch) const;
  bool is_sound(uint64_t key, uint64_t stamp) const { return store && store->find(key, stamp); }
  void note_sound(uint64_t key, uint64_t stamp, Bytes bytes) const;
};

}  // namespace stoker
