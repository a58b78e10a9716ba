// The only file that knows Python. It checks arguments and keeps borrowed memory alive.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <system_error>

#include "job.h"
#include "jpeg.h"
#include "pool.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace stoker {
namespace {

template <typename T, int kDimensions = 1>
using Array = nb::ndarray<T, nb::ndim<kDimensions>, nb::c_contig, nb::device::cpu>;
template <int kDimensions>
using Pixels = nb::ndarray<const uint8_t, nb::ndim<kDimensions>, nb::device::cpu>;
using Rows = Array<const int64_t>;

void require(bool condition, const char* complaint) {
  if (!condition) throw nb::value_error(complaint);
}

// Python ends a daemon thread that takes the GIL back during shutdown by unwinding it, which would
// release Python objects without the GIL. Such a thread sleeps until the process ends instead.
void take_gil_back(PyThreadState* state) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      while (!returned) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.returned = true;
}

template <typename Work>
void without_gil(Work work) {
  std::exception_ptr failure;
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  take_gil_back(state);
  if (failure) std::rethrow_exception(failure);
}

// The last three axes are channels, rows and columns.
template <int kDimensions>
Image view_of(const Pixels<kDimensions>& array) {
  constexpr int c = kDimensions - 3, y = c + 1, x = c + 2;
  require(array.shape(c) == 1 || array.shape(c) == kMaxChannels, "images have 1 or 3 channels");
  require(array.shape(y) <= INT32_MAX && array.shape(x) <= INT32_MAX, "the image is too large");
  const Size size{static_cast<int>(array.shape(y)), static_cast<int>(array.shape(x))};
  return {const_cast<uint8_t*>(array.data()),
          static_cast<int>(array.shape(c)),
          Rect::of(size),
          array.stride(c),
          array.stride(y),
          array.stride(x)};
}

struct BoundJob : Job {
  using Job::Job;
  BoundJob(const BoundJob&) = delete;

  void set_files(Rows rows, const std::vector<nb::bytes>& paths) {
    require(rows.size() == paths.size(), "each row needs a path");
    for (size_t i = 0; i < rows.size(); ++i) set_file(rows(i), {paths[i].c_str(), paths[i].size()});
  }

  void set_array(Rows rows, Pixels<4> images, Rows indices) {
    require(rows.size() == indices.size(), "each row needs an index");
    const Image first = view_of<4>(images);
    arrays.push_back(images);
    for (size_t i = 0; i < rows.size(); ++i) {
      require(static_cast<size_t>(indices(i)) < images.shape(0), "an index is out of range");
      Image image = first;
      image.data += indices(i) * images.stride(0);
      set_pixels(rows(i), image);
    }
  }

  void add(Opcode opcode, Rows rows, Array<const double, 2> arguments) {
    const size_t width = arguments.shape(1);
    require(arguments.shape(0) == rows.size() && width <= kMaxArguments, "wrong argument shape");
    for (size_t i = 0; i < rows.size(); ++i) {
      Instruction instruction{opcode, {}};
      std::copy_n(arguments.data() + i * width, width, instruction.arguments.begin());
      append(rows(i), instruction);
    }
  }

  void place(Rows rows, const Output& output, Rows begins, Rows ends) {
    require(begins.size() == rows.size() && ends.size() == rows.size(), "each row needs a place");
    outputs.push_back(output);
    for (size_t i = 0; i < rows.size(); ++i) {
      require(begins(i) >= 0 && begins(i) <= ends(i), "a place must not be negative");
      set_output(rows(i), &outputs.back(), begins(i), ends(i));
    }
  }

  size_t split_rows(Rows rows, Rows heights, Rows widths) {
    require(heights.size() == rows.size() && widths.size() == rows.size(), "each row needs a size");
    const size_t first = count();
    for (size_t i = 0; i < rows.size(); ++i) {
      split(rows(i), {static_cast<int>(heights(i)), static_cast<int>(widths(i))});
    }
    return first;
  }

  void use_store(Store& store) {
    stores.push_back(nb::find(store));
    if (store.is_on_disk()) Mapping::renew_guard();
  }

  void use_pixels(Rows rows, Store& store, Rows keys) {
    require(keys.size() == rows.size(), "each row needs a key");
    use_store(store);
    for (size_t i = 0; i < rows.size(); ++i) {
      use_pixel_store(rows(i), &store, digest(bytes_of(keys(i))));
    }
  }

  void use_seeks(Store& store, double share) {
    use_store(store);
    use_seek_store(&store, share);
  }

  std::vector<size_t> checkpoint_rows(Rows rows, Rows heights, Rows widths, int channels) {
    require(heights.size() == rows.size() && widths.size() == rows.size(), "each row needs a size");
    std::vector<size_t> recalled;
    for (size_t i = 0; i < rows.size(); ++i) {
      const Size source{static_cast<int>(heights(i)), static_cast<int>(widths(i))};
      if (checkpoint(rows(i), source, channels)) recalled.push_back(rows(i));
    }
    return recalled;
  }

  std::array<size_t, kEventCount> take_counts() {
    return {take_count(kRecalled), take_count(kMissed), take_count(kOwnEntropy),
            take_count(kSought)};
  }

  Status render_here(size_t row, std::optional<Pixels<3>> pixels, Array<uint8_t> buffer,
                     size_t origin) {
    require(row < count(), "the row is out of range");
    const Image image = pixels ? view_of<3>(*pixels) : Image{};
    without_gil([&] {
      thread_local Scratch scratch;
      render(row, {{buffer.data(), buffer.size()}, origin}, scratch, pixels ? &image : nullptr);
    });
    return statuses()[row];
  }

  std::vector<size_t> unfinished(size_t begin, size_t end) {
    std::vector<size_t> rows;
    for (size_t row = begin; row < std::min(end, count()); ++row) {
      if (statuses()[row] != Status::kDone) rows.push_back(row);
    }
    return rows;
  }

  std::vector<Pixels<4>> arrays;
  std::deque<Output> outputs;
  std::vector<nb::object> stores;
};

// A running loop. Dropping the ticket cancels it before anything that it uses can go away.
class Ticket {
 public:
  Ticket(Pool& pool, BoundJob& job, Array<uint8_t> buffer, Loop loop, bool urgent)
      : pool_(pool), kept_{nb::find(pool), nb::find(job)}, buffer_(buffer), loop_(std::move(loop)) {
    pool.submit(loop_, urgent);
  }
  Ticket(const Ticket&) = delete;
  ~Ticket() { pool_.cancel(loop_); }

  bool wait(double seconds) {
    bool finished = pool_.wait(loop_, {});
    if (!finished) {
      without_gil([&] { finished = pool_.wait(loop_, std::chrono::duration<double>(seconds)); });
    }
    return finished;
  }

 private:
  Pool& pool_;
  std::array<nb::object, 2> kept_;
  Array<uint8_t> buffer_;
  Loop loop_;
};

Ticket* start_probe(Pool& pool, BoundJob& job) {
  const size_t grain = job.has_files() ? 4 : 32;
  const auto body = [&job](size_t row, Scratch& scratch) { job.probe(row, scratch); };
  return new Ticket(pool, job, {}, {body, 0, job.count(), grain}, true);
}

Ticket* start_render(Pool& pool, BoundJob& job, size_t begin, size_t end, Array<uint8_t> buffer,
                     size_t origin) {
  require(begin <= end && end <= job.count(), "the rows are out of range");
  // Enough work that taking the pool's lock does not show.
  constexpr size_t kBytesPerGrain = 256 << 10;
  const size_t grain =
      job.has_files() ? 1 : kBytesPerGrain * (end - begin) / (buffer.size() + 1) + 1;
  const Buffer bytes{{buffer.data(), buffer.size()}, origin};
  const auto body = [&job, bytes](size_t row, Scratch& scratch) {
    job.render(row, bytes, scratch);
  };
  return new Ticket(pool, job, buffer, {body, begin, end, grain}, false);
}

// The start of the structure in Arrow's C data interface.
struct ArrowArray {
  int64_t length, null_count, offset, buffer_count, child_count;
  const void** buffers;
  ArrowArray** children;
};

// A view of the four bytes a pixel that Pillow exports, which saves packing the whole picture.
auto arrow_pixels(nb::capsule capsule, size_t height, size_t width) {
  const auto* pixels = static_cast<const ArrowArray*>(capsule.data("arrow_array"));
  const ArrowArray* bytes = pixels->child_count == 1 ? pixels->children[0] : nullptr;
  require(bytes && !pixels->offset && !bytes->offset && bytes->buffer_count == 2 &&
              bytes->buffers[1] && static_cast<size_t>(bytes->length) == 4 * height * width,
          "the array is not four bytes a pixel");
  return nb::ndarray<nb::numpy, const uint8_t>(bytes->buffers[1], {height, width, 4}, capsule);
}

void bind_vocabulary(nb::module_& m) {
  nb::enum_<Opcode>(m, "Opcode")
      .value("WINDOW", Opcode::kWindow)
      .value("FLIP", Opcode::kFlip)
      .value("NEAREST", Opcode::kNearest)
      .value("RESAMPLE", Opcode::kResample)
      .value("GREY", Opcode::kGrey)
      .value("TRANSPOSE", Opcode::kTranspose)
      .value("ADJUST", Opcode::kAdjust)
      .value("WARP", Opcode::kWarp)
      .value("FILL", Opcode::kFill)
      .value("PAINT", Opcode::kPaint)
      .value("MOMENTS", Opcode::kMoments);
  nb::enum_<Adjustment>(m, "Adjustment", nb::is_arithmetic())
      .value("NONE", Adjustment::kNone)
      .value("BRIGHTNESS", Adjustment::kBrightness)
      .value("CONTRAST", Adjustment::kContrast)
      .value("SATURATION", Adjustment::kSaturation)
      .value("HUE", Adjustment::kHue)
      .value("SHARPNESS", Adjustment::kSharpness)
      .value("INVERT", Adjustment::kInvert)
      .value("POSTERIZE", Adjustment::kPosterize)
      .value("SOLARIZE", Adjustment::kSolarize)
      .value("AUTOCONTRAST", Adjustment::kAutocontrast)
      .value("EQUALIZE", Adjustment::kEqualize);
  nb::enum_<Border>(m, "Border", nb::is_arithmetic())
      .value("CONSTANT", Border::kConstant)
      .value("EDGE", Border::kEdge)
      .value("REFLECT", Border::kReflect)
      .value("SYMMETRIC", Border::kSymmetric);
  nb::enum_<Filter>(m, "Filter", nb::is_arithmetic())
      .value("BOX", Filter::kBox)
      .value("BILINEAR", Filter::kBilinear)
      .value("HAMMING", Filter::kHamming)
      .value("BICUBIC", Filter::kBicubic)
      .value("LANCZOS", Filter::kLanczos);
  nb::enum_<Hint>(m, "Hint", nb::is_arithmetic())
      .value("MAY_BE_TURNED", kMayBeTurned)
      .value("IS_GREY", kIsGrey);
  nb::enum_<Status>(m, "Status", nb::is_arithmetic())
      .value("LEFT_OUT", Status::kLeftOut)
      .value("READY", Status::kReady)
      .value("FOREIGN", Status::kForeign)
      .value("DONE", Status::kDone);
}

void bind_output(nb::module_& m) {
  nb::class_<Output>(m, "Output")
      .def_static(
          "of_bytes",
          [](int channels, bool interleaved, Array<const uint8_t> table) {
            return Output(channels, interleaved, {table.data(), table.size()});
          },
          "channels"_a, "interleaved"_a, "table"_a)
      .def_static(
          "of_floats",
          [](bool interleaved, Array<const float> table, Array<const double, 2> formulas) {
            require(formulas.shape(1) == 3, "a formula is a scale, a shift and a divisor");
            std::vector<Formula> rows;
            for (size_t c = 0; c < formulas.shape(0); ++c) {
              rows.push_back({formulas(c, 0), formulas(c, 1), formulas(c, 2)});
            }
            return Output(interleaved, {table.data(), table.size()}, rows);
          },
          "interleaved"_a, "table"_a, "formulas"_a);
}

void bind_store(nb::module_& m) {
  const auto open = [](Store* store, int descriptor, size_t slots, size_t length, size_t limit,
                       uint64_t salt, bool is_writable, bool is_on_disk, bool rewrites) {
    try {
      new (store)
          Store(descriptor, {slots, length, limit, salt, is_writable, is_on_disk, rewrites});
    } catch (const std::system_error& error) {
      errno = error.code().value();
      PyErr_SetFromErrno(PyExc_OSError);
      throw nb::python_error();
    }
  };
  nb::class_<Store>(m, "Store")
      .def("__init__", open, "descriptor"_a, "slots"_a, "length"_a, "limit"_a, "salt"_a,
           "is_writable"_a, "is_on_disk"_a, "rewrites"_a)
      .def_prop_ro("is_lost", &Store::is_lost)
      .def_prop_ro("is_damaged", &Store::is_damaged)
      .def_prop_ro("write_error", &Store::write_error);
}

void bind_job(nb::module_& m) {
  const auto sizes = [](BoundJob& job) {
    return nb::ndarray<nb::numpy, int32_t>(job.sizes().data(), {job.count(), 2});
  };
  const auto statuses = [](BoundJob& job) {
    return nb::ndarray<nb::numpy, uint8_t>(job.statuses().data(), {job.count()});
  };
  const auto hints = [](BoundJob& job) {
    return nb::ndarray<nb::numpy, uint8_t>(job.hints().data(), {job.count()});
  };
  const auto metadata = [](BoundJob& job, size_t row) { return job.metadata(row); };
  const auto set_metadata = [](BoundJob& job, size_t row, std::string text) {
    job.metadata(row) = std::move(text);
  };
  // Hints, sizes and statuses are views, which are not valid after a split.
  nb::class_<BoundJob>(m, "Job")
      .def(nb::init<size_t>(), "count"_a)
      .def("set_files", &BoundJob::set_files, "rows"_a, "paths"_a)
      .def("set_array", &BoundJob::set_array, "rows"_a, "images"_a.noconvert(), "indices"_a)
      .def("add", &BoundJob::add, "opcode"_a, "rows"_a, "arguments"_a)
      .def("place", &BoundJob::place, "rows"_a, "output"_a, "begins"_a, "ends"_a)
      .def("split", &BoundJob::split_rows, "rows"_a, "heights"_a, "widths"_a)
      .def("use_pixel_store", &BoundJob::use_pixels, "rows"_a, "store"_a, "keys"_a)
      .def("use_seek_store", &BoundJob::use_seeks, "store"_a, "share"_a)
      .def("checkpoint", &BoundJob::checkpoint_rows, "rows"_a, "heights"_a, "widths"_a,
           "channels"_a)
      .def("metadata", metadata, "row"_a)
      .def("set_metadata", set_metadata, "row"_a, "text"_a)
      .def("take_counts", &BoundJob::take_counts)
      .def("render_here", &BoundJob::render_here, "row"_a, "pixels"_a.noconvert().none(),
           "buffer"_a.noconvert(), "origin"_a)
      .def("unfinished", &BoundJob::unfinished, "begin"_a, "end"_a)
      .def_prop_ro("hints", hints, nb::rv_policy::reference_internal)
      .def_prop_ro("sizes", sizes, nb::rv_policy::reference_internal)
      .def_prop_ro("statuses", statuses, nb::rv_policy::reference_internal);
  nb::class_<Ticket>(m, "Ticket").def("wait", &Ticket::wait, "seconds"_a);
  nb::class_<Pool>(m, "Pool")
      .def(nb::init<int>(), "threads"_a)
      .def("probe", start_probe, "job"_a)
      .def("render", start_render, "job"_a, "begin"_a, "end"_a, "buffer"_a.noconvert(), "origin"_a)
      .def("close", &Pool::close);
}

void bind_draws(nb::module_& m) {
  m.def(
      "twister",
      [](Array<const uint32_t> seeds, Array<uint32_t, 2> words) {
        require(words.shape(0) == seeds.size(), "each seed needs a row");
        kernels().twister(seeds.data(), seeds.size(), words.shape(1), words.data());
      },
      "seeds"_a, "words"_a.noconvert());
  // NumPy has no fused multiply-add, and one made of doubles would round twice.
  m.def(
      "multiply_add",
      [](Array<float, 2> values, Array<const float> factors, Array<const float> terms) {
        const size_t rows = values.shape(0), width = values.shape(1);
        require(factors.size() == rows && terms.size() == rows, "each row needs its operands");
        for (size_t i = 0; i < rows; ++i) {
          for (float& value : std::span(values.data() + i * width, width)) {
            value = std::fma(value, factors(i), terms(i));
          }
        }
      },
      "values"_a.noconvert(), "factors"_a, "terms"_a);
}

}  // namespace
}  // namespace stoker

NB_MODULE(_core, m) {
  // Objects that are alive at exit, in a daemon thread or a traceback, are not leaks.
  nb::set_leak_warnings(false);
  stoker::bind_vocabulary(m);
  stoker::bind_output(m);
  stoker::bind_store(m);
  stoker::bind_job(m);
  stoker::bind_draws(m);
  m.def("jpeg_library", []() -> std::optional<std::string> {
    if (const char* version = stoker::jpeg_library()) return version;
    return std::nullopt;
  });
  m.def("why_no_seek_points", []() -> std::optional<std::string> {
    if (const char* reason = stoker::why_no_seek_points()) return reason;
    return std::nullopt;
  });
  m.def("arrow_pixels", stoker::arrow_pixels, "capsule"_a, "height"_a, "width"_a);
  m.def("available_kernels", stoker::available_kernels);
  m.def("kernels_in_use", [] { return stoker::kernels().name; });
  m.def("use_kernels", stoker::use_kernels, "name"_a);
}
