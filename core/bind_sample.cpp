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
  // It frees scratch memory too, of which one large photo would otherwise leave a lot.
  void trim() {
    constexpr size_t kMostBetweenBatches = 10 << 20;
    recycler->trim();
    own_scratch.free_above(kMostBetweenBatches);
  }

  // The strides, in values, must leave no gaps.
  template <typename Value>
  auto array(Shape shape, Shape strides) {
    using Shared = std::shared_ptr<uint8_t>;
    const size_t channels = shape[0], height = shape[1], width = shape[2];
    auto* block = new Shared(recycler->take(channels * height * width * sizeof(Value)));
    const nb::capsule owner(block, [](void* own) noexcept { delete static_cast<Shared*>(own); });
    return nb::ndarray<nb::numpy, Value>(block->get(), {channels, height, width}, owner,
                                         {strides[0], strides[1], strides[2]});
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

struct Jpeg {
  explicit Jpeg(nb::bytes file) : contents(file), header(parse_header(span_of(file))) {
    // The key alone would let two of a few billion files pass for each other.
    const Bytes ending = bytes.last(std::min<size_t>(bytes.size(), 1024));
    key = digest(bytes);
    stamp = digest(ending, bytes.size()) | 1;
  }

  int channels() const { return header.hints & kIsGrey ? 1 : kMaxChannels; }

  std::optional<Image> decode(Rect needed, const SeekMemo& seeks, Scratch& scratch) {
    SeekIndex index;
    auto image = seeks.decode(key, stamp, bytes, header, needed, index, scratch);
    if (image) image->channels = channels();
    own_entropy = index.own_entropy;
    sought = index.sought;
    return image;
  }

  nb::bytes contents;
  Bytes bytes = span_of(contents);
  Header header;
  uint64_t key, stamp;
  // How the latest decode went.
  bool own_entropy = false, sought = false;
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

// False if the JPEG turns out to be irregular.
bool render(nb::handle source, nb::list steps, const Output& output, uintptr_t to, size_t size,
            Store* seeks, double share) {
  Jpeg* const jpeg = nb::isinstance<Jpeg>(source) ? nb::cast<Jpeg*>(source) : nullptr;
  const Image whole = jpeg ? Image{} : nb::cast<const Planes&>(source).image;
  require(!jpeg || jpeg->header.is_plain_jpeg, "the core cannot decode the file");
  std::vector<Stage> stages = stages_of(steps);
  const Size result =
      measure(stages, jpeg ? jpeg->header.size : Size{whole.height(), whole.width()});
  require(output.bytes(result) == size, "the sample does not have the size that was planned");
  if (seeks && seeks->is_on_disk()) Mapping::renew_guard();
  std::optional<Image> image;
  with_scratch([&](Scratch& scratch) {
    const Rect needed = trace(stages, result);
    image = jpeg ? jpeg->decode(needed, {seeks, share}, scratch) : whole.part(needed);
    if (!image) return;
    output.write(run(stages, *image, scratch), reinterpret_cast<uint8_t*>(to), false, scratch);
  });
  return image.has_value();
}

// One for the file and one for each step, up to a step that takes a second image.
std::vector<uint64_t> prefix_keys(const Jpeg& jpeg, nb::list steps) {
  std::vector<uint64_t> keys{jpeg.key};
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
  if (store.is_on_disk()) Mapping::renew_guard();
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
  if (store.is_on_disk()) Mapping::renew_guard();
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
      .def("levels", &BoundRecycler::array<uint8_t>, "shape"_a, "strides"_a)
      .def("floats", &BoundRecycler::array<float>, "shape"_a, "strides"_a)
      .def("trim", &BoundRecycler::trim)
      .def("planes", &Planes::allocate, "shape"_a);
  nb::class_<Planes>(m, "Planes")
      .def_static("borrow", &Planes::borrow, "array"_a)
      .def_static("packed", &Planes::packed, "contents"_a, "shape"_a)
      .def("histogram", &Planes::histogram)
      .def_prop_ro("address",
                   [](const Planes& own) { return reinterpret_cast<uintptr_t>(own.image.data); });
  nb::class_<Jpeg>(m, "Jpeg")
      .def(nb::init<nb::bytes>(), "contents"_a)
      .def_ro("contents", &Jpeg::contents)
      .def_ro("key", &Jpeg::key)
      .def_ro("stamp", &Jpeg::stamp)
      .def_ro("own_entropy", &Jpeg::own_entropy)
      .def_ro("sought", &Jpeg::sought)
      .def_prop_ro("shape",
                   [](const Jpeg& own) {
                     const Size size = own.header.is_plain_jpeg ? own.header.size : Size{};
                     return std::tuple(own.channels(), size.height, size.width);
                   })
      .def("cannot_fail", [](const Jpeg& own) { return jpeg_cannot_fail(own.bytes, own.header); })
      .def("prefix_keys", prefix_keys, "steps"_a);
  m.def("render", render, "source"_a, "steps"_a, "output"_a, "to"_a, "size"_a,
        "seeks"_a.none() = nb::none(), "share"_a = 0.0);
  m.def("recall", recall, "store"_a, "key"_a, "stamp"_a, "memory"_a);
  m.def("keep", keep, "store"_a, "key"_a, "stamp"_a, "planes"_a);
  m.def("convert_levels", convert_levels, "source"_a, "height"_a, "width"_a, "output"_a, "to"_a);
  m.def("normalize", normalize, "source"_a, "pixels"_a, "interleaved"_a, "means"_a, "deviations"_a,
        "to"_a);
  m.def("allocate_bytes", allocate_bytes, "size"_a);
}

}  // namespace stoker
