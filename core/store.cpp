#include "store.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "image.h"

namespace stoker {
namespace {

constexpr size_t kCounters = 64, kTable = 4096, kAlignment = 16;
constexpr size_t kShort = 512;
constexpr size_t kMostProbes = 256, kLongestNote = 1 << 20, kMostReadAhead = 1 << 20;

size_t aligned(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

const Store::Options& checked(const Store::Options& options) {
  if (!std::has_single_bit(options.slots) || options.limit > options.length ||
      options.length < kTable || options.slots > (options.length - kTable) / 16) {
    throw std::system_error(EINVAL, std::generic_category());
  }
  return options;
}

}  // namespace

Store::Store(int descriptor, std::unique_ptr<Writer> writer, const Options& options)
    : options_(checked(options)),
      mapping_(descriptor, options.offset, options.length, options.is_writable, options.is_on_disk),
      writer_(std::move(writer)),
      ceiling_(options.limit) {
  if (mapping_.length() < first_record()) throw std::system_error(EINVAL, std::generic_category());
}

std::atomic<uint64_t>& Store::counter(Counter which) const {
  return reinterpret_cast<std::atomic<uint64_t>*>(mapping_.data() + kCounters)[which];
}

size_t Store::first_record() const { return kTable + options_.slots * sizeof(Slot); }

// Vector kernels read past the end of a payload that they use in place.
size_t Store::record_bytes(size_t front, size_t payload) const {
  return aligned(front) + aligned(payload) + (options_.rewrites ? 0 : Scratch::kSlack);
}

// Zero marks a free slot.
uint64_t Store::salted(uint64_t key) const { return std::max<uint64_t>(key ^ options_.salt, 1); }

Store::Slot* Store::slot_of(uint64_t key, bool claim) {
  Slot* table = reinterpret_cast<Slot*>(mapping_.data() + kTable);
  for (size_t probe = 0; probe < kMostProbes; ++probe) {
    Slot& slot = table[(key + probe) & (options_.slots - 1)];
    uint64_t owner = slot.key;
    if (!owner && !claim) return nullptr;
    if (!owner && slot.key.compare_exchange_strong(owner, key)) {
      ++counter(kRecords);
      return &slot;
    }
    if (owner == key) return &slot;
  }
  // So long a run in so empty a table is rubbish. Counting all as dead has the file replaced.
  if (counter(kRecords) < options_.slots / 2 && !is_damaged_.exchange(true) &&
      options_.is_writable) {
    counter(kDeadBytes) = counter(kListedEnd).load();
  }
  return nullptr;
}

// The head's sizes keep the record inside the mapping. Nothing else about it is checked.
std::optional<Store::Head> Store::head_at(uint64_t offset) const {
  const uint64_t end = std::min<uint64_t>(counter(kListedEnd), mapping_.length());
  if (offset < first_record() || offset > end || end - offset < sizeof(Head)) return std::nullopt;
  Head head;
  copy({mapping_.data() + offset, sizeof head}, reinterpret_cast<uint8_t*>(&head));
  if (head.note_bytes > kLongestNote || head.payload_bytes > end ||
      record_bytes(sizeof head + head.note_bytes, head.payload_bytes) > end - offset) {
    return std::nullopt;
  }
  return head;
}

std::optional<Record> Store::find(uint64_t key, uint64_t stamp) {
  key = salted(key);
  const Slot* slot = slot_of(key, false);
  const uint64_t offset = slot ? slot->offset.load() : 0;
  if (!offset) return std::nullopt;
  const std::optional<Head> head = head_at(offset);
  if (head) {
    const uint8_t* note = mapping_.data() + offset + sizeof(Head);
    const uint8_t* payload = mapping_.data() + offset + aligned(sizeof(Head) + head->note_bytes);
    Record record{key,
                  offset,
                  std::vector<uint8_t>(head->note_bytes),
                  {payload, head->payload_bytes},
                  head->payload_digest};
    copy({note, record.note.size()}, record.note.data());
    const uint64_t sum = digest(record.note, digest(bytes_of(*head).subspan(sizeof head->digest)));
    if (sum == head->digest && head->key == key) {
      return head->stamp == stamp ? std::optional(std::move(record)) : std::nullopt;
    }
  }
  // A job with a larger budget may have written past this one's mapping.
  const bool may_be_beyond = !head && counter(kListedEnd) > mapping_.length();
  if (!may_be_beyond && !options_.rewrites) forget(key, offset, 0);
  return std::nullopt;
}

bool Store::is_intact(const Record& record) {
  if (!options_.is_on_disk) return true;
  if (digest(record.payload) == record.payload_digest && !is_lost()) return true;
  forget(record.key, record.offset, record.payload.size());
  return false;
}

void Store::forget(uint64_t key, uint64_t offset, size_t bytes) {
  is_damaged_ = true;
  Slot* slot = options_.is_writable ? slot_of(key, false) : nullptr;
  if (slot && slot->offset.compare_exchange_strong(offset, 0)) counter(kDeadBytes) += bytes;
}

void Store::read_ahead(const Record& record) const {
  const size_t count = std::min(record.payload.size(), kMostReadAhead);
  if (options_.is_on_disk) mapping_.prepare(record.offset, count, platform::Use::kReading);
}

uint8_t* Store::copy(Bytes from, uint8_t* to) const {
  if (!options_.rewrites) return std::ranges::copy(from, to).out;
  for (const uint8_t& byte : from) {
    __atomic_store_n(to++, __atomic_load_n(&byte, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
  }
  return to;
}

bool Store::has_room(size_t payload_bytes) {
  if (!options_.is_writable) write_error_ = EROFS;
  if (write_error_ || is_gone_ || is_lost()) return false;
  const uint64_t end = counter(kEnd) + record_bytes(sizeof(Head), payload_bytes);
  if (end <= ceiling_) return true;
  ++counter(end <= options_.limit ? kHeldBack : kRefusals);
  return false;
}

std::optional<uint64_t> Store::reserve(size_t bytes) {
  const uint64_t ceiling = ceiling_;
  uint64_t end = counter(kEnd);
  do {
    if (end < first_record() || end > ceiling || bytes > ceiling - end) {
      return std::nullopt;
    }
  } while (!counter(kEnd).compare_exchange_weak(end, end + bytes));
  return end;
}

void Store::put(uint64_t key, uint64_t stamp, Bytes note, Bytes payload) {
  if (!options_.is_writable || write_error_ || note.size() > kLongestNote) return;
  key = salted(key);
  // A short payload may differ from the last under its key, and only a digest would show that.
  const bool is_checked = options_.is_on_disk || options_.rewrites || payload.size() <= kShort;
  Head head{0, key, stamp, is_checked ? digest(payload) : 0, payload.size(), note.size()};
  head.digest = digest(note, digest(bytes_of(head).subspan(sizeof head.digest)));
  std::vector<uint8_t> front(aligned(sizeof head + note.size()));
  std::ranges::copy(note, std::ranges::copy(bytes_of(head), front.begin()).out);
  const size_t total = record_bytes(front.size(), payload.size());

  Slot* slot = slot_of(key, false);
  const uint64_t old_offset = slot ? slot->offset.load() : 0;
  const std::optional<Head> old = head_at(old_offset);
  const bool is_alike = old && old->key == key && old->payload_bytes == head.payload_bytes &&
                        old->note_bytes == head.note_bytes;
  if (is_alike && options_.rewrites) {
    write(old_offset, front, payload, total);
    return;
  }
  // Another thread or job has just made the same record.
  if (is_alike && old->digest == head.digest) return;
  if (!has_room(payload.size()) || !(slot = slot_of(key, true))) return;
  const std::optional<uint64_t> offset = reserve(total);
  if (!offset) return;
  uint64_t end = *offset + total;
  if (!write(*offset, front, payload, total)) {
    counter(kEnd).compare_exchange_strong(end, *offset);
    return;
  }
  uint64_t listed = counter(kListedEnd);
  while (listed < end && !counter(kListedEnd).compare_exchange_weak(listed, end)) {
  }
  if (const std::optional<Head> replaced = head_at(slot->offset.exchange(*offset))) {
    counter(kDeadBytes) += replaced->payload_bytes;
  }
}

bool Store::write(uint64_t offset, Bytes front, Bytes payload, size_t total) {
  // Through the mapping, a full disk would be a signal and not an error.
  if (options_.is_on_disk) return write_to_file(offset, front, payload, total);
  if (total > kTable) {
    // The system call spares zeroing and mapping new pages, but it admits one thread at a time.
    if (!is_writing_.exchange(true)) {
      const bool is_written = write_to_file(offset, front, payload, total);
      is_writing_ = false;
      return is_written;
    }
    mapping_.prepare(offset, total, platform::Use::kWriting);
  }
  copy(payload, copy(front, mapping_.data() + offset));
  return true;
}

bool Store::write_to_file(uint64_t offset, Bytes front, Bytes payload, size_t total) {
  static constexpr uint8_t kZeros[kAlignment + Scratch::kSlack] = {};
  const Bytes padding{kZeros, total - front.size() - payload.size()};
  const int error = writer_->write(options_.offset + offset, {front, payload, padding});
  if (!error) return true;
  // A file that was cleared or replaced is no trouble: the next pass opens its successor.
  if (error == ENOENT) {
    is_gone_ = true;
  } else {
    write_error_ = error;
  }
  return false;
}

}  // namespace stoker
