// Jobs.
#include <algorithm>
#include <deque>

#include "bind.h"
#include "job.h"

namespace stoker {
namespace {

// Of scratch memory, by a thread of Python's that was given no other limit.
constexpr size_t kMostKept = 128 << 20;

// As os.fsencode.
std::string encoded(nb::object path) {
  path = nb::steal(PyOS_FSPath(path.ptr()));
  if (path.is_valid() && nb::isinstance<nb::str>(path)) {
    path = nb::steal(PyUnicode_EncodeFSDefault(path.ptr()));
  }
  if (!path.is_valid()) throw nb::python_error();
  const auto bytes = nb::borrow<nb::bytes>(path);
  return {bytes.c_str(), bytes.size()};
}

// Jobs share it, and may outlive Python's object.
struct BoundRoom {
  BoundRoom(int low, int high, size_t bytes) : room(std::make_shared<FileRoom>(low, high, bytes)) {}

  std::shared_ptr<FileRoom> room;
};

// It keeps its tables alive.
struct BoundPngOptions {
  BoundPngOptions(int planes, nb::bytes deep_levels, nb::bytes matte, bool wants_metadata)
      : options{planes, span_of(deep_levels), span_of(matte), wants_metadata},
        tables{deep_levels, matte} {
    require(planes >= 0 && planes <= kMaxPlanes, "images have 1 to 4 planes");
    require(!matte.size() || matte.size() == kLevels * kLevels, "each alpha needs 256 levels");
  }

  png::Options options;
  std::array<nb::bytes, 2> tables;
};

struct BoundJob : Job {
  using Job::Job;
  BoundJob(const BoundJob&) = delete;

  void set_files(Rows rows, nb::list paths) {
    require(rows.size() == paths.size(), "each row needs a path");
    for (size_t i = 0; i < rows.size(); ++i) set_file(rows(i), {.path = encoded(paths[i])});
  }

  void set_members(Rows rows, nb::list paths, Array<const uint64_t, 2> places) {
    require(rows.size() == paths.size(), "each row needs a path");
    require(places.shape(0) == rows.size() && places.shape(1) == 3, "each row needs a place");
    for (size_t i = 0; i < rows.size(); ++i) {
      set_file(rows(i),
               {Source::kMember, encoded(paths[i]), places(i, 0), places(i, 1), places(i, 2)});
    }
  }

  void set_fetched(Rows rows, Array<const uint64_t> keys, Array<const uint64_t> stamps) {
    require(keys.size() == rows.size() && stamps.size() == rows.size(), "each row needs a key");
    for (size_t i = 0; i < rows.size(); ++i) {
      set_file(rows(i),
               {.kind = Source::kFetched, .fetched_key = keys(i), .fetched_stamp = stamps(i)});
    }
  }

  void supply_bytes(size_t row, nb::bytes bytes) {
    borrowed.push_back(bytes);
    supply(row, span_of(bytes));
  }

  void decode_pngs(Rows rows, const BoundPngOptions& bound) {
    borrowed.push_back(nb::find(bound));
    for (size_t i = 0; i < rows.size(); ++i) decode_png(rows(i), &bound.options);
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
    tables.push_back(arguments);
    for (size_t i = 0; i < rows.size(); ++i) {
      append(rows(i), opcode, {arguments.data() + i * width, width});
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
    borrowed.push_back(nb::find(store));
    store.renew_guard();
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
    return {take_count(kRecalled), take_count(kMissed), take_count(kOwnDecoder),
            take_count(kSought), take_count(kResizedToFloat)};
  }

  Status render_here(size_t row, std::optional<Pixels<3>> pixels, Array<uint8_t> buffer,
                     size_t origin, size_t most_kept) {
    require(row < count(), "the row is out of range");
    const Image image = pixels ? view_of<3>(*pixels) : Image{};
    without_gil([&] {
      thread_local Scratch scratch;
      render(row, {{buffer.data(), buffer.size()}, origin}, scratch, nullptr,
             pixels ? &image : nullptr);
      scratch.free_above(most_kept);
    });
    return statuses()[row];
  }

  void want_headers(Rows rows) {
    for (size_t i = 0; i < rows.size(); ++i) want_header(rows(i));
  }

  size_t held_size(size_t row) {
    const std::shared_ptr<File> file = held(row);
    bool is_current = false;
    if (file) without_gil([&] { is_current = file->is_current(); });
    return is_current ? file->size() : 0;
  }

  bool read_held(size_t row, uint64_t offset, Array<uint8_t> to) {
    const std::shared_ptr<File> file = held(row);
    bool is_read = false;
    if (file) without_gil([&] { is_read = file->copy(offset, {to.data(), to.size()}); });
    return is_read;
  }

  std::vector<size_t> unfinished(size_t begin, size_t end) {
    std::vector<size_t> rows;
    for (size_t row = begin; row < std::min(end, count()); ++row) {
      if (statuses()[row] != Status::kDone) rows.push_back(row);
    }
    return rows;
  }

  std::vector<Pixels<4>> arrays;
  std::vector<Array<const double, 2>> tables;
  std::deque<Output> outputs;
  std::vector<nb::object> borrowed;
};

}  // namespace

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
  m.def("digest", [](nb::bytes bytes) { return digest(span_of(bytes)); }, "contents"_a);
  m.def("stamp", [](nb::object path) { return File({.path = encoded(path)}).stamp(); }, "path"_a);
  nb::class_<BoundRoom>(m, "FileRoom")
      .def(nb::init<int, int, size_t>(), "low"_a, "high"_a, "size"_a)
      .def("close_tars", [](BoundRoom& bound) { bound.room->close_tars(); });
  nb::class_<BoundPngOptions>(m, "PngOptions")
      .def(nb::init<int, nb::bytes, nb::bytes, bool>(), "planes"_a = 0,
           "deep_levels"_a = nb::bytes("", 0), "matte"_a = nb::bytes("", 0),
           "wants_metadata"_a = false);
  // Hints, sizes and statuses are views, which are not valid after a split.
  nb::class_<Job>(m, "_Job");
  nb::class_<BoundJob, Job>(m, "Job")
      .def(nb::init<size_t>(), "count"_a)
      .def("set_files", &BoundJob::set_files, "rows"_a, "paths"_a)
      .def("set_members", &BoundJob::set_members, "rows"_a, "paths"_a, "places"_a)
      .def("set_fetched", &BoundJob::set_fetched, "rows"_a, "keys"_a, "stamps"_a)
      .def("supply", &BoundJob::supply_bytes, "row"_a, "contents"_a)
      .def("decode_pngs", &BoundJob::decode_pngs, "rows"_a, "options"_a)
      .def("recall_unfetched", &Job::recall_unfetched, "row"_a)
      .def(
          "hold_files", [](BoundJob& job, BoundRoom& bound) { job.hold_files(bound.room); },
          "room"_a)
      .def("want_headers", &BoundJob::want_headers, "rows"_a)
      .def("held_size", &BoundJob::held_size, "row"_a)
      .def("read_held", &BoundJob::read_held, "row"_a, "offset"_a, "to"_a.noconvert())
      .def("release", &Job::release, "row"_a)
      .def("demand", &Job::demand)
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
           "buffer"_a.noconvert(), "origin"_a, "most_kept"_a = kMostKept)
      .def("unfinished", &BoundJob::unfinished, "begin"_a, "end"_a)
      .def_prop_ro("hints", hints, nb::rv_policy::reference_internal)
      .def_prop_ro("sizes", sizes, nb::rv_policy::reference_internal)
      .def_prop_ro("statuses", statuses, nb::rv_policy::reference_internal);
}

}  // namespace stoker
