// A group of samples: where each one's pixels are, what happens to them, and where they go.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "budget.h"
#include "memo.h"
#include "output.h"
#include "program.h"

namespace stoker {

enum class Status : uint8_t {
  kLeftOut,  // not the core's to make: Python computes the sample
  kReady,
  kForeign,  // Pillow must decode the file; the core does the rest
  kDone,
};

// Memory for the bytes from `origin` on of a job's output.
struct Buffer {
  std::span<uint8_t> bytes;
  size_t origin;
};

// What the stores and the fast paths did for a job's samples.
enum Event { kRecalled, kMissed, kOwnDecoder, kSought, kResizedToFloat, kEventCount };

// Set up on one thread. After that, different rows may be probed and rendered concurrently.
class Job {
 public:
  explicit Job(size_t count) : samples_(count), sizes_(count), statuses_(count), hints_(count) {}

  void set_file(size_t row, Source source);
  // Gives a row whose source is fetched its bytes.
  void supply(size_t row, Bytes bytes);
  // Without options, which must outlive the job, a row's PNG is foreign. With options that ask for
  // the stored values, any other file is.
  void decode_png(size_t row, const png::Options* options) { readings_.at(row).png = options; }
  void set_pixels(size_t row, const Image& pixels);
  // The arguments are not copied, and must outlive the job.
  void append(size_t row, Opcode opcode, std::span<const double> arguments);
  // The sample fills bytes [begin, end) of the job's output.
  void set_output(size_t row, const Output* output, size_t begin, size_t end);

  // Moves the sample's source and program to a new row, which is returned. What is left is a
  // foreign sample of `size` with no program: Python works on the one and feeds it to the other.
  size_t split(size_t row, Size size);

  // Has the probe hold on to the files, as far as `room` allows, so that none is opened again. Each
  // is let go when its sample is done. All sources must have been set.
  void hold_files(std::shared_ptr<FileRoom> room);
  // Python will read this row's header, and release the file itself.
  void want_header(size_t row) { readings_.at(row).wants_header = true; }
  // Null if it is not held.
  std::shared_ptr<File> held(size_t row) const { return readings_.at(row).file; }
  void release(size_t row) { readings_.at(row).file.reset(); }
  // How many files needed room of their own, whether they got it or not, and their bytes.
  std::array<size_t, 2> demand() const { return {files_to_hold_, bytes_to_hold_}; }

  // Has the probe look for the sample's pixels in `store`. `key` counts only for an array.
  void use_pixel_store(size_t row, Store* store, uint64_t key);
  void use_seek_store(Store* store, double share) { seeks_ = {store, share}; }
  // Marks the end of the steps whose result is stored. If the probe found that result, it replaces
  // the source and the program so far, and this returns true.
  bool checkpoint(size_t row, Size source, int channels);
  // Stored beside the pixels.
  std::string& metadata(size_t row) { return memos_.at(row).pixels.metadata; }
  size_t take_count(Event event) { return events_[event].exchange(0); }

  // Whether the store has the pixels of a row whose source is fetched, which then needs no bytes.
  bool recall_unfetched(size_t row);
  // Changes when the row's source does. Zero if it cannot be read, or may be changing.
  uint64_t stamp(size_t row, Scratch& scratch) const noexcept;
  // Learns a file's size and whether the core can decode it.
  void probe(size_t row, Scratch& scratch) noexcept;
  // Makes a sample that is ready. With `decoded`, makes a foreign one from those pixels.
  void render(size_t row, const Buffer& buffer, Scratch& scratch, Budget* budget,
              const Image* decoded = nullptr) noexcept;

  size_t count() const { return samples_.size(); }
  bool has_files() const { return !files_.empty(); }
  std::span<Size> sizes() { return sizes_; }
  std::span<Status> statuses() { return statuses_; }
  std::span<uint8_t> hints() { return hints_; }

 private:
  static constexpr int kNone = -1;

  struct Sample {
    Image pixels;
    int file = kNone;
    // The row that the file was set for, which a split takes it out of.
    int owner = kNone;
    int last_instruction = kNone;
    int instruction_count = 0;
    const Output* output = nullptr;
    size_t begin = 0, end = 0;
    // The row of the memo whose pixels are those after `stored_after` instructions.
    int memo = kNone, stored_after = 0;
  };
  struct Memo {
    PixelMemo pixels;
    // The source, which a split may take out of the row.
    int file = kNone;
    Image array;
  };
  // What the probe leaves for decoding a row's file.
  struct Reading {
    std::shared_ptr<File> file;
    const png::Options* png = nullptr;
    bool wants_header = false;
    // The memory that decoding takes, apart from the pixels that it gives.
    size_t overhead = 0;
  };
  // All samples' instructions share one array, each pointing back at its predecessor.
  struct Link {
    const double* arguments;
    int previous;
    uint8_t opcode, argument_count;
  };

  bool has_store(size_t row) const { return row < memos_.size() && memos_[row].pixels.store; }
  bool can_decode(size_t row, const Header& header) const;
  bool recall(size_t row, uint64_t stamp);
  void hold(size_t row, std::shared_ptr<File> file, size_t count);
  // The held file if it has not changed, or else a newly opened one.
  std::shared_ptr<File> open(size_t row, const Source& source) const;
  // Fills in the stages' instructions and inputs, and returns the last one's output.
  Size measure(size_t row, std::span<Stage> stages) const;
  std::optional<Image> decode(size_t row, Rect needed, bool is_last_time, Scratch& scratch);
  void keep(size_t row, const Image& whole, Scratch& scratch) const;
  Status make(size_t row, const Buffer& buffer, Scratch& scratch, Budget* budget,
              const Image* decoded);

  std::vector<Sample> samples_;
  std::vector<Size> sizes_;
  std::vector<Status> statuses_;
  std::vector<uint8_t> hints_;
  std::vector<Source> files_;
  std::shared_ptr<FileRoom> room_;
  // By row, and empty without files. They refer to the two above, so they must go first.
  std::vector<Reading> readings_;
  std::atomic<size_t> files_to_hold_ = 0, bytes_to_hold_ = 0;
  std::vector<Link> links_;
  // Empty unless a row has a pixel store.
  std::vector<Memo> memos_;
  SeekMemo seeks_;
  std::array<std::atomic<size_t>, kEventCount> events_{};
};

}  // namespace stoker
