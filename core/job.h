// A group of samples: where each one's pixels are, what happens to them, and where they go.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "output.h"
#include "primitive.h"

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

// Set up on one thread. After that, different rows may be probed and rendered concurrently.
class Job {
 public:
  explicit Job(size_t count) : samples_(count), sizes_(count), statuses_(count), hints_(count) {}

  void set_file(size_t row, std::string path);
  void set_pixels(size_t row, const Image& pixels);
  void append(size_t row, const Instruction& instruction);
  // The sample fills bytes [begin, end) of the job's output.
  void set_output(size_t row, const Output* output, size_t begin, size_t end);

  // Moves the sample's source and program to a new row, which is returned. What is left is a
  // foreign sample of `size` with no program: Python works on the one and feeds it to the other.
  size_t split(size_t row, Size size);

  // Learns a file's size and whether the core can decode it.
  void probe(size_t row, Scratch& scratch) noexcept;
  // Makes a sample that is ready. With `decoded`, makes a foreign one from those pixels.
  void render(size_t row, const Buffer& buffer, Scratch& scratch,
              const Image* decoded = nullptr) noexcept;

  size_t count() const { return samples_.size(); }
  bool has_files() const { return !paths_.empty(); }
  std::span<Size> sizes() { return sizes_; }
  std::span<Status> statuses() { return statuses_; }
  std::span<uint8_t> hints() { return hints_; }

 private:
  static constexpr int kNone = -1;

  struct Sample {
    Image pixels;
    int path = kNone;
    int last_instruction = kNone;
    int instruction_count = 0;
    const Output* output = nullptr;
    size_t begin = 0, end = 0;
  };
  // All samples' instructions share one array, each pointing back at its predecessor.
  struct Link {
    Instruction instruction;
    int previous;
  };
  struct Stage {
    const Instruction* instruction;
    Size input;
    Rect wanted;
  };

  // Fills in the stages, and returns the part of the source that they need.
  Rect trace(size_t row, std::span<Stage> stages) const;
  std::optional<Image> decode(size_t row, Rect needed, Scratch& scratch) const;
  Status make(size_t row, const Buffer& buffer, Scratch& scratch, const Image* decoded) const;

  std::vector<Sample> samples_;
  std::vector<Size> sizes_;
  std::vector<Status> statuses_;
  std::vector<uint8_t> hints_;
  std::vector<std::string> paths_;
  std::vector<Link> links_;
};

}  // namespace stoker
