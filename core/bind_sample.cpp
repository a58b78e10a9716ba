// One sample at a time, on the calling thread, for recorded Pillow calls. Tensors come as plain
// addresses, whose extent Python has checked: any richer view of one would cost microseconds.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "bind.h"
#include "memo.h"
#include "output.h"
#include "program.h"
#include "recycler.h"

namespace stoker {
namespace {

using Shape = std::array<int, 3>;

// Python may keep images of any thread, so the scratch memory is the thread's and not theirs.
thread_local Scratch own_scratch;

template <typename Work>
void with_scratch(Work work) {
  constexpr size_t kMostKept = 64 << 20;
  without_gil([&] {
    Scratch& scratch = own_scratch;
    scratch.rewind();
    work(scratch);
    scratch.free_above(kMostKept);
  });
}

struct BoundRecycler {
  // It frees scratch memory too, of which one huge photo would otherwise leave a lot.
  void trim() {
    constexpr size_t kMostBetweenBatches = 32 << 20;
    recycler->trim();
    own_scratch.free_above(kMostBetweenBatches);
  }

  auto take(size_t size) {
    using Shared = std::shared_ptr<uint8_t>;
    auto* block = new Shared(recycler->take(size));
    const nb::capsule owner(block, [](void* own) noexcept { delete static_cast<Shared*>(own); });
    return nb::ndarray<nb::numpy, uint8_t>(block->get(), {size}, owner);
  }

  std::shared_ptr<Recycler> recycler = std::make_shared<Recycler>();
};

// Pixels that nobody changes once they are written, and whatever owns their memory.
struct Planes {
  static Planes allocate(BoundRecycler& memory, Shape shape) {
    const auto [channels, height, width] = shape;
    const ptrdiff_t plane = static_cast<ptrdiff_t>(height) * width;
    auto block = memory.recycler->take(plane * channels + Scratch::kSlack);
    return {{block.get(), channels, Rect::of({height, width}), plane, width, 1, true}, block};
  }

  static Planes borrow(nb::object array) {
    return {view_of<3>(nb::cast<Pixels<3>>(array, false)), {}, array};
  }

  static Planes packed(nb::bytes contents, Shape shape) {
    const auto [channels, height, width] = shape;
    const ptrdiff_t row = static_cast<ptrdiff_t>(channels) * width;
    require(contents.size() == static_cast<size_t>(row * height), "the bytes do not fit the shape");
    auto* data = const_cast<uint8_t*>(span_of(contents).data());
    return {{data, channels, Rect::of({height, width}), 1, row, channels}, {}, contents};
  }

  std::vector<size_t> histogram() const {
    std::vector<size_t> counts(image.channels * kLevels);
    with_scratch([&](Scratch& scratch) {
      const Image from = planar(image, scratch);
      for (int c = 0; c < from.channels; ++c) {
        std::ranges::copy(histogram_of(from, c), counts.begin() + c * kLevels);
      }
    });
    return counts;
  }

  Image image;
  std::shared_ptr<uint8_t> block{};
  nb::object owner{};
};

// A JPEG or a PNG file, which renders as the values that it stores.
struct Encoded {
  explicit Encoded(nb::bytes file) : contents(file), header(parse_header(span_of(file))) {
    // The key alone would let two of a few billion files pass for each other.
    const Bytes ending = bytes.last(std::min<size_t>(bytes.size(), 1024));
    key = digest(bytes);
    stamp = digest(ending, bytes.size()) | 1;
  }

  bool is_jpeg() const { return can_decode_jpeg(header); }
  bool is_png() const { return png::can_decode(header, {.planes = planes_of(header)}); }
  const char* format() const { return is_jpeg() ? "JPEG" : is_png() ? "PNG" : ""; }

  const char* mode() const {
    if (!*format()) return "";
    if (is_in_colour) return "RGB";
    return header.hints & kHasPalette ? "P" : std::array{"L", "I;16", "RGB", "RGBA"}[planes() - 1];
  }

  int planes() const { return is_in_colour ? kMaxChannels : planes_of(header); }

  std::tuple<int, int, int> shape() const {
    const Size size = *format() ? header.size : Size{};
    return {planes(), size.height, size.width};
  }

  Encoded in_colour() const {
    require(is_png() && header.hints & (kHasPalette | kHasAlpha), "it has no palette or alpha");
    Encoded coloured = *this;
    coloured.is_in_colour = true;
    return coloured;
  }

  Encoded in_grey() const {
    require(is_jpeg(), "only a JPEG has luma");
    Encoded grey = *this;
    grey.header.hints |= kIsGrey;
    grey.key = digest(bytes_of(key));
    return grey;
  }

  // From the start of the first IDAT chunk's body to the end of the last one's.
  std::pair<size_t, size_t> data_range() const {
    size_t end = 0;
    png::Chunks chunks(is_png() ? bytes : Bytes{});
    while (const auto chunk = chunks.next()) {
      if (chunk->name == "IDAT") end = chunk->body.data() + chunk->body.size() - bytes.data();
    }
    return {header.scan_offset, end};
  }

  // Only inflating tells it of a PNG, so the rows are kept.
  bool cannot_fail(BoundRecycler& memory) {
    if (!is_png()) return jpeg_cannot_fail(bytes, header);
    const size_t size = png::scanline_bytes(header, bytes.size());
    if (lines || !size) return lines.has_value();
    const std::shared_ptr<uint8_t> block = memory.recycler->take(size);
    std::optional<png::Scanlines> inflated;
    with_scratch([&](Scratch& scratch) {
      inflated = png::inflate_rows(bytes, header, std::nullopt, block.get(), scratch);
    });
    if (inflated && !lines) lines = inflated, lines_block = block;
    return lines.has_value();
  }

  std::optional<Image> decode(Rect needed, const SeekMemo& seeks, Scratch& scratch) {
    if (is_png()) {
      const png::Options options{.planes = is_in_colour ? 0 : planes()};
      if (!lines) return seeks.decode(key, stamp, bytes, header, needed, options, sought, scratch);
      if (!seeks.is_sound(key, stamp)) seeks.note_sound(key, stamp, bytes);
      return png::unfilter(*lines, header, options, needed, scratch);
    }
    SeekIndex index;
    auto image = seeks.decode(key, stamp, bytes, header, needed, index, scratch);
    if (image) image->channels = planes();
    own_decoder = index.own_decoder;
    sought = index.sought;
    return image;
  }

  nb::bytes contents;
  Bytes bytes = span_of(contents);
  Header header;
  uint64_t key, stamp;
  bool is_in_colour = false;
  std::optional<png::Scanlines> lines;
  std::shared_ptr<uint8_t> lines_block;
  // How the latest decode went.
  bool own_decoder = false, sought = false;
};

// A step is its opcode and its arguments. A table or a second image comes last.
std::vector<Stage> stages_of(nb::list steps) {
  std::vector<Stage> stages(steps.size());
  for (size_t i = 0; i < stages.size(); ++i) {
    const auto step = nb::cast<nb::tuple>(steps[i]);
    Instruction& instruction = stages[i].instruction;
    instruction.opcode = nb::cast<Opcode>(step[0]);
    for (size_t k = 1; k < step.size(); ++k) {
      const nb::handle argument = step[k];
      if (nb::isinstance<nb::bytes>(argument)) {
        instruction.table = span_of(nb::borrow<nb::bytes>(argument));
      } else if (PyNumber_Check(argument.ptr())) {
        instruction.arguments.at(k - 1) = nb::cast<double>(argument);
      } else {
        instruction.other = &nb::cast<const Planes&>(argument).image;
      }
    }
  }
  return stages;
}

// False if the file turns out to be irregular.
bool render(nb::handle source, nb::list steps, const Output& output, uintptr_t to, size_t size,
            Store* seeks, double share) {
  Encoded* const file = nb::isinstance<Encoded>(source) ? nb::cast<Encoded*>(source) : nullptr;
  const Image whole = file ? Image{} : nb::cast<const Planes&>(source).image;
  require(!file || *file->format(), "the core cannot decode the file");
  std::vector<Stage> stages = stages_of(steps);
  const Size result =
      measure(stages, file ? file->header.size : Size{whole.height(), whole.width()});
  require(output.bytes(result) == size, "the sample does not have the size that was planned");
  if (seeks) seeks->renew_guard();
  std::optional<Image> image;
  with_scratch([&](Scratch& scratch) {
    const Rect needed = trace(stages, result);
    image = file ? file->decode(needed, {seeks, share}, scratch) : whole.part(needed);
    if (!image) return;
    run_and_write(stages, *image, output, reinterpret_cast<uint8_t*>(to), false, scratch);
  });
  return image.has_value();
}

// One for the file and one for each step, up to a step that takes a second image.
std::vector<uint64_t> prefix_keys(const Encoded& file, nb::list steps) {
  std::vector<uint64_t> keys{file.is_in_colour ? digest(bytes_of(file.key)) : file.key};
  for (const Stage& stage : stages_of(steps)) {
    const Instruction& step = stage.instruction;
    if (step.other) break;
    const uint64_t key =
        digest(bytes_of(step.arguments), keys.back() + static_cast<int>(step.opcode));
    keys.push_back(digest(step.table, key));
  }
  return keys;
}

std::optional<Planes> recall(Store& store, uint64_t key, uint64_t stamp, BoundRecycler& memory) {
  store.renew_guard();
  PixelMemo memo;
  memo.store = &store, memo.key = key, memo.stamp = stamp;
  memo.look_up();
  if (!memo.record) return std::nullopt;
  if (!store.is_on_disk()) return Planes{memo.stored, {}, nb::find(store)};
  // A file may change at any moment, so a copy of it is checked and used.
  Bytes& payload = memo.record->payload;
  Planes planes{memo.stored, memory.recycler->take(payload.size() + Scratch::kSlack)};
  planes.image.data = planes.block.get();
  bool is_intact = false;
  without_gil([&] {
    std::ranges::copy(payload, planes.image.data);
    payload = {planes.image.data, payload.size()};
    is_intact = store.is_intact(*memo.record);
  });
  return is_intact ? std::optional(planes) : std::nullopt;
}

void keep(Store& store, uint64_t key, uint64_t stamp, const Planes& planes) {
  store.renew_guard();
  PixelMemo memo;
  memo.store = &store, memo.key = key, memo.stamp = stamp;
  with_scratch([&](Scratch& scratch) { memo.keep(planes.image, scratch); });
}

void convert_levels(uintptr_t from, int height, int width, const Output& output, uintptr_t to) {
  const Image image{reinterpret_cast<uint8_t*>(from), 1, Rect::of({height, width}), 0, width};
  with_scratch([&](Scratch& scratch) {
    output.write(image, reinterpret_cast<uint8_t*>(to), false, scratch);
  });
}

// An array's memory. For a small image, nanobind's own conversion takes longer than the work.
struct Buffer : Py_buffer {
  Buffer(nb::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), this, flags)) throw nb::python_error();
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }
};

void look_up(nb::handle levels, nb::bytes table, nb::handle floats) {
  const Buffer from(levels, PyBUF_STRIDES), to(floats, PyBUF_WRITABLE);
  std::array<std::array<float, kLevels>, kMaxChannels> values;
  require(from.ndim == 3 && from.shape[2] == kMaxChannels && from.itemsize == 1 &&
              to.len == from.len * Py_ssize_t{sizeof(float)} && table.size() == sizeof values,
          "it takes three channels of bytes, a table for each and room for their floats");
  std::memcpy(&values, table.data(), sizeof values);
  without_gil([&] {
    float* next = static_cast<float*>(to.buf);
    const ptrdiff_t step = from.strides[1], plane = from.strides[2];
    for (ptrdiff_t y = 0; y < from.shape[0]; ++y) {
      const uint8_t* row = static_cast<const uint8_t*>(from.buf) + y * from.strides[0];
      for (ptrdiff_t x = 0, width = from.shape[1]; x < width; ++x) {
        for (int c = 0; c < kMaxChannels; ++c) *next++ = values[c][row[x * step + c * plane]];
      }
    }
  });
}

void normalize(uintptr_t from, size_t pixels, bool interleaved, std::vector<float> means,
               std::vector<float> deviations, uintptr_t to) {
  const size_t channels = means.size(), planes = interleaved ? 1 : channels;
  require(channels && channels == deviations.size() && (!interleaved || kPattern % channels == 0),
          "each channel needs a mean and a deviation");
  const size_t count = pixels * channels / planes;
  without_gil([&] {
    for (size_t plane = 0; plane < planes; ++plane) {
      Pattern shifts, divisors;
      for (size_t i = 0; i < kPattern; ++i) {
        const size_t c = interleaved ? i % channels : plane;
        shifts[i] = means[c], divisors[i] = deviations[c];
      }
      kernels().normalize(reinterpret_cast<const float*>(from) + plane * count, count, shifts,
                          divisors, reinterpret_cast<float*>(to) + plane * count);
    }
  });
}

std::pair<nb::object, uintptr_t> allocate_bytes(size_t size) {
  const nb::object bytes = nb::steal(PyBytes_FromStringAndSize(nullptr, size));
  if (!bytes.is_valid()) throw nb::python_error();
  return {bytes, reinterpret_cast<uintptr_t>(PyBytes_AsString(bytes.ptr()))};
}

}  // namespace

void bind_sample(nb::module_& m) {
  nb::class_<BoundRecycler>(m, "Recycler")
      .def(nb::init<>())
      .def("take", &BoundRecycler::take, "size"_a)
      .def("trim", &BoundRecycler::trim)
      .def("planes", &Planes::allocate, "shape"_a);
  nb::class_<Planes>(m, "Planes")
      .def_static("borrow", &Planes::borrow, "array"_a)
      .def_static("packed", &Planes::packed, "contents"_a, "shape"_a)
      .def("histogram", &Planes::histogram)
      .def_prop_ro("address",
                   [](const Planes& own) { return reinterpret_cast<uintptr_t>(own.image.data); });
  nb::class_<Encoded>(m, "Encoded")
      .def(nb::init<nb::bytes>(), "contents"_a)
      .def_ro("contents", &Encoded::contents)
      .def_ro("key", &Encoded::key)
      .def_ro("stamp", &Encoded::stamp)
      .def_ro("own_decoder", &Encoded::own_decoder)
      .def_ro("sought", &Encoded::sought)
      .def_prop_ro("format", &Encoded::format)
      .def_prop_ro("mode", &Encoded::mode)
      .def_prop_ro("shape", &Encoded::shape)
      .def_prop_ro("depth", [](const Encoded& own) { return own.header.depth; })
      .def_prop_ro("has_transparency",
                   [](const Encoded& own) { return own.header.has_transparency; })
      .def_prop_ro("may_be_turned",
                   [](const Encoded& own) -> bool { return own.header.hints & kMayBeTurned; })
      .def_prop_ro("data_range", &Encoded::data_range)
      .def("in_grey", &Encoded::in_grey)
      .def("in_colour", &Encoded::in_colour)
      .def("cannot_fail", &Encoded::cannot_fail, "memory"_a)
      .def("prefix_keys", prefix_keys, "steps"_a);
  m.def("render", render, "source"_a, "steps"_a, "output"_a, "to"_a, "size"_a,
        "seeks"_a.none() = nb::none(), "share"_a = 0.0);
  m.def("recall", recall, "store"_a, "key"_a, "stamp"_a, "memory"_a);
  m.def("keep", keep, "store"_a, "key"_a, "stamp"_a, "planes"_a);
  m.def("convert_levels", convert_levels, "source"_a, "height"_a, "width"_a, "output"_a, "to"_a);
  m.def("look_up", look_up);
  m.def("normalize", normalize, "source"_a, "pixels"_a, "interleaved"_a, "means"_a, "deviations"_a,
        "to"_a);
  m.def("allocate_bytes", allocate_bytes, "size"_a);
}

}  // namespace stoker
