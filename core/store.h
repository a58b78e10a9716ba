// Records by key, in a file that threads and processes share without locks. A record is written
// first and listed second, so a writer may die at any moment.
// docs/internals/formats.md gives the layout.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "digest.h"
#include "mapping.h"
#include "writer.h"

namespace stoker {

struct Record {
  uint64_t key, offset;
  // A checked copy.
  std::vector<uint8_t> note;
  // In the mapping, and unchecked until is_intact() says otherwise.
  Bytes payload;
  uint64_t payload_digest;
};

class Store {
 public:
  struct Options {
    // Where the store begins in its file. A multiple of 64 KiB.
    uint64_t offset;
    // A power of two.
    size_t slots;
    // How much of the file is mapped, and the size past which this process adds nothing.
    size_t length, limit;
    // Goes into every key, so that no other store's records pass for this one's.
    uint64_t salt;
    bool is_writable;
    // Anybody can change such a file, so its pages are guarded and its payloads checked.
    bool is_on_disk;
    // Records are replaced where they lie, so readers must copy a payload and check the copy.
    bool rewrites;
  };

  // The descriptor is mapped, and not needed afterwards. Throws std::system_error.
  Store(int descriptor, std::unique_ptr<Writer> writer, const Options& options);

  // The record under `key`, if it was made from the source that `stamp` describes.
  std::optional<Record> find(uint64_t key, uint64_t stamp);
  // Whether the payload is still what was written. If not, the record is forgotten.
  bool is_intact(const Record& record);
  void read_ahead(const Record& record) const;
  // Into or out of the mapping, and returns the copy's end. A rewrite may tear the copy.
  uint8_t* copy(Bytes from, uint8_t* to) const;

  bool has_room(size_t payload_bytes);
  // Does nothing if there is no room or the write fails.
  void put(uint64_t key, uint64_t stamp, Bytes note, Bytes payload);

  // Where the next record goes, and how far this process may go for now, within the limit.
  uint64_t end() const { return counter(kEnd); }
  uint64_t ceiling() const { return ceiling_; }
  void set_ceiling(uint64_t ceiling) { ceiling_ = std::min<uint64_t>(ceiling, options_.limit); }

  bool is_on_disk() const { return options_.is_on_disk; }
  bool is_lost() const { return mapping_.is_lost(); }
  void renew_guard() const { mapping_.renew_guard(); }
  // What this process has met: damage, and the errno that ended its writing.
  bool is_damaged() const { return is_damaged_ || is_lost(); }
  int write_error() const { return write_error_; }

 private:
  enum Counter { kEnd, kListedEnd, kRecords, kDeadBytes, kRefusals, kHeldBack };
  struct Head {
    uint64_t digest, key, stamp, payload_digest, payload_bytes, note_bytes;
  };
  struct Slot {
    std::atomic<uint64_t> key, offset;
  };

  std::atomic<uint64_t>& counter(Counter which) const;
  size_t first_record() const;
  size_t record_bytes(size_t front, size_t payload) const;
  uint64_t salted(uint64_t key) const;
  // With `claim`, takes a free slot if the key has none.
  Slot* slot_of(uint64_t key, bool claim);
  std::optional<Head> head_at(uint64_t offset) const;
  void forget(uint64_t key, uint64_t offset, size_t bytes);
  std::optional<uint64_t> reserve(size_t bytes);
  bool write(uint64_t offset, Bytes front, Bytes payload, size_t total);
  bool write_to_file(uint64_t offset, Bytes front, Bytes payload, size_t total);

  Options options_;
  Mapping mapping_;
  std::unique_ptr<Writer> writer_;
  std::atomic<uint64_t> ceiling_;
  std::atomic<bool> is_damaged_ = false, is_writing_ = false, is_gone_ = false;
  std::atomic<int> write_error_ = 0;
};

}  // namespace stoker
