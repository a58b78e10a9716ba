#include "job.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace stoker {

void Job::set_file(size_t row, Source source) {
  samples_.at(row).file = static_cast<int>(files_.size());
  samples_[row].owner = static_cast<int>(row);
  files_.push_back(std::move(source));
  readings_.resize(count());
}

void Job::hold_files(std::shared_ptr<FileRoom> room) {
  if (room_) throw std::invalid_argument("the job has its room already");
  room_ = std::move(room);
}

void Job::hold(size_t row, std::shared_ptr<File> file, size_t count) {
  if (!room_) return;
  if (!file->is_shared()) {
    ++files_to_hold_;
    bytes_to_hold_ += count;
  }
  if (file->hold(count)) readings_[row].file = std::move(file);
}

std::shared_ptr<File> Job::open(size_t row, const Source& source) const {
  const std::shared_ptr<File>& file = readings_[row].file;
  return file && file->is_current() ? file : std::make_shared<File>(source);
}

void Job::supply(size_t row, Bytes bytes) { files_.at(samples_.at(row).file).fetched = bytes; }

void Job::set_pixels(size_t row, const Image& pixels) {
  samples_.at(row).pixels = pixels;
  sizes_[row] = {pixels.height(), pixels.width()};
  statuses_[row] = Status::kReady;
}

void Job::append(size_t row, Opcode opcode, std::span<const double> arguments) {
  Sample& sample = samples_.at(row);
  links_.push_back({arguments.data(), sample.last_instruction, static_cast<uint8_t>(opcode),
                    static_cast<uint8_t>(arguments.size())});
  sample.last_instruction = static_cast<int>(links_.size()) - 1;
  ++sample.instruction_count;
}

void Job::set_output(size_t row, const Output* output, size_t begin, size_t end) {
  Sample& sample = samples_.at(row);
  sample.output = output;
  sample.begin = begin;
  sample.end = end;
}

size_t Job::split(size_t row, Size size) {
  samples_.push_back(std::exchange(samples_.at(row), {}));
  sizes_.push_back(std::exchange(sizes_[row], size));
  statuses_.push_back(std::exchange(statuses_[row], Status::kForeign));
  hints_.push_back(0);
  return count() - 1;
}

void Job::use_pixel_store(size_t row, Store* store, uint64_t key) {
  const Sample& sample = samples_.at(row);
  memos_.resize(count());
  Memo& memo = memos_[row];
  memo.file = sample.file;
  memo.array = sample.pixels;
  memo.pixels.store = store;
  memo.pixels.key = key;
}

bool Job::checkpoint(size_t row, Size source, int channels) {
  PixelMemo& memo = memos_.at(row).pixels;
  if (!memo.store) throw std::invalid_argument("the row has no store");
  memo.source = source;
  memo.channels = channels;
  if (memo.record) {
    samples_[row] = {};
    set_pixels(row, memo.stored);
  }
  samples_[row].memo = static_cast<int>(row);
  samples_[row].stored_after = samples_[row].instruction_count;
  return memo.record.has_value();
}

bool Job::recall(size_t row, uint64_t stamp) {
  PixelMemo& memo = memos_[row].pixels;
  memo.stamp = stamp;
  memo.look_up();
  if (!memo.record) return false;
  sizes_[row] = memo.source;
  statuses_[row] = Status::kReady;
  return true;
}

bool Job::recall_unfetched(size_t row) {
  const Source& source = files_.at(samples_.at(row).file);
  if (!has_store(row)) return false;
  memos_[row].pixels.key = source.key();
  return recall(row, source.fetched_stamp);
}

uint64_t Job::stamp(size_t row, Scratch& scratch) const noexcept {
  const Sample& sample = samples_[row];
  try {
    scratch.rewind();
    if (sample.file == kNone) return sample.pixels.data ? stamp_of(sample.pixels, scratch) : 0;
    const Source& source = files_[sample.file];
    const bool is_fetched = source.kind == Source::kFetched;
    const uint64_t own = is_fetched ? source.fetched_stamp : File(source).stamp();
    return own ? digest(bytes_of(own), source.key()) | 1 : 0;
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

bool Job::can_decode(size_t row, const Header& header) const {
  const png::Options* options = readings_[row].png;
  if (header.is_plain_jpeg) return can_decode_jpeg(header) && !(options && options->planes);
  return options && png::can_decode(header, *options);
}

void Job::probe(size_t row, Scratch& scratch) noexcept {
  const Sample& sample = samples_[row];
  try {
    scratch.rewind();
    if (sample.file == kNone) {
      if (has_store(row)) recall(row, stamp_of(sample.pixels, scratch));
      return;
    }
    statuses_[row] = Status::kForeign;
    // Opening, unlike stat, makes a network file system look again.
    const auto file = std::make_shared<File>(files_[sample.file], room_.get());
    if (has_store(row)) {
      memos_[row].pixels.key = files_[sample.file].key();
      if (recall(row, file->stamp())) {
        if (readings_[row].wants_header && metadata(row).empty()) {
          if (const size_t end = read_header(*file, scratch).scan_offset) hold(row, file, end);
        }
        return;
      }
    }
    file->read_ahead();
    const Header header = read_header(*file, scratch);
    sizes_[row] = header.size;
    hints_[row] = header.hints;
    if (can_decode(row, header)) statuses_[row] = Status::kReady;
    // The file, its scan without stuffing or chunks, and the rows or two bytes for each
    // coefficient.
    readings_[row].overhead =
        2 * file->size() + (header.is_plain_png ? png::scanline_bytes(header, file->size()) : 0) +
        (header.is_progressive ? 2 * bytes_in(Rect::of(header.size)) : 0);
    hold(row, file, file->size());
  } catch (const std::bad_alloc&) {
    statuses_[row] = Status::kLeftOut;
  }
}

void Job::render(size_t row, const Buffer& buffer, Scratch& scratch, Budget* budget,
                 const Image* decoded) noexcept {
  // The pool passes over a foreign row while a Python thread may be finishing it.
  // Apple's library got std::atomic_ref only in Xcode 16.3.
  auto& status = reinterpret_cast<std::atomic<Status>&>(statuses_[row]);
  constexpr auto kOrder = std::memory_order_relaxed;
  if (status.load(kOrder) != (decoded ? Status::kForeign : Status::kReady)) return;
  try {
    scratch.rewind();
    const Status outcome = make(row, buffer, scratch, budget, decoded);
    const bool is_last_use = outcome == Status::kDone && row < readings_.size();
    if (is_last_use && !readings_[row].wants_header) release(row);
    status.store(outcome, kOrder);
  } catch (const std::exception&) {
    status.store(Status::kLeftOut, kOrder);
  }
}

Size Job::measure(size_t row, std::span<Stage> stages) const {
  const Sample& sample = samples_[row];
  int link = sample.last_instruction;
  for (size_t i = stages.size(); i-- > 0; link = links_[link].previous) {
    const Link& step = links_[link];
    // Copying takes a few moves, where compilers clear so many bytes with a slow string
    // instruction.
    static constexpr Instruction kBlank{};
    std::memcpy(&stages[i].instruction, &kBlank, sizeof kBlank);
    stages[i].instruction.opcode = static_cast<Opcode>(step.opcode);
    for (int k = 0; k < step.argument_count; ++k)
      stages[i].instruction.arguments[k] = step.arguments[k];
  }
  const Size size = stoker::measure(stages, sizes_[row]);
  if (sample.begin + sample.output->bytes(size) != sample.end) {
    throw std::length_error("the sample does not have the size that was planned");
  }
  return size;
}

std::optional<Image> Job::decode(size_t row, Rect needed, bool is_last_time, Scratch& scratch) {
  const Source& source = files_[samples_[row].file];
  const size_t owner = samples_[row].owner;
  const std::shared_ptr<File> file = open(owner, source);
  const Bytes bytes = file->head(file->size(), scratch);
  const Header header = parse_header(bytes);
  // The file may have been replaced since it was probed.
  if (!can_decode(owner, header) || header.size != sizes_[row]) return std::nullopt;
  const SeekMemo seeks = is_last_time ? SeekMemo{} : seeks_;
  const uint64_t key = source.key(), stamp = seeks.store ? digest(bytes) : 0;
  SeekIndex index;
  const std::optional<Image> image =
      header.is_plain_png ? seeks.decode(key, stamp, bytes, header, needed, *readings_[owner].png,
                                         index.sought, scratch)
                          : seeks.decode(key, stamp, bytes, header, needed, index, scratch);
  if (image && index.own_decoder) ++events_[kOwnDecoder];
  if (image && index.sought) ++events_[kSought];
  return image;
}

void Job::keep(size_t row, const Image& whole, Scratch& scratch) const {
  const Memo& memo = memos_[row];
  const uint64_t stamp =
      memo.file == kNone ? stamp_of(memo.array, scratch) : open(row, files_[memo.file])->stamp();
  // Otherwise the source changed while it was being read.
  if (stamp == memo.pixels.stamp) memo.pixels.keep(whole, scratch);
}

Status Job::make(size_t row, const Buffer& buffer, Scratch& scratch, Budget* budget,
                 const Image* decoded) {
  const Sample& sample = samples_[row];
  const bool fits =
      sample.begin >= buffer.origin && sample.end - buffer.origin <= buffer.bytes.size();
  if (!sample.output || !fits) return Status::kLeftOut;
  if (row + kFar < count()) __builtin_prefetch(samples_[row + kFar].pixels.data);
  if (row + kNear < count()) prefetch(samples_[row + kNear].pixels);
  const std::span stages(scratch.take<Stage>(sample.instruction_count), sample.instruction_count);
  const Size output = measure(row, stages);

  // What is to be stored must be made whole, however little of it this epoch wants.
  const Memo* memo = sample.memo == kNone ? nullptr : &memos_[sample.memo];
  const Size stored =
      sample.stored_after < std::ssize(stages) ? stages[sample.stored_after].input : output;
  const bool keeps = memo && !memo->pixels.record && memo->pixels.has_room(stored);
  const std::span fixed = stages.first(keeps ? sample.stored_after : 0);
  const std::span rest = stages.subspan(fixed.size());
  const Rect wanted = trace(rest, output), needed = keeps ? trace(fixed, stored) : wanted;

  const bool decodes = !decoded && sample.file != kNone;
  const size_t bytes = bytes_in(needed) + bytes_to_run(stages) +
                       (decodes ? readings_[sample.owner].overhead : 0) +
                       (keeps ? bytes_in(Rect::of(stored)) : 0);
  const Budget::Claim claim(budget, bytes, scratch);

  std::optional<Image> image;
  if (!decodes) {
    const Image& whole = decoded ? *decoded : sample.pixels;
    if (Size{whole.height(), whole.width()} != sizes_[row]) return Status::kLeftOut;
    image = whole.part(needed);
  } else if (image = decode(row, needed, keeps, scratch); !image) {
    return Status::kForeign;
  }
  if (keeps) {
    image = run(fixed, *image, scratch);
    keep(sample.memo, *image, scratch);
    image = image->part(wanted);
  }

  uint8_t* to = &buffer.bytes[sample.begin - buffer.origin];
  const bool bypass_cache = buffer.bytes.size() >= kStreamingBytes;
  if (run_and_write(rest, *image, *sample.output, to, bypass_cache, scratch))
    ++events_[kResizedToFloat];
  if (!stages.empty() && stages.back().instruction.opcode == Opcode::kPaint) {
    const Instruction& paint = stages.back().instruction;
    sample.output->paint(stages.back().input, box_in_arguments(paint), &paint.arguments[4], to);
  }
  if (!memo) return Status::kDone;
  // Checking after use also catches a change during it.
  const std::optional<Record>& record = memo->pixels.record;
  const bool is_recalled = record && memo->pixels.store->is_intact(*record);
  ++events_[is_recalled ? kRecalled : kMissed];
  return record && !is_recalled ? Status::kLeftOut : Status::kDone;
}

}  // namespace stoker
