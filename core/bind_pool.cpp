// The thread pool, and the loops that Python can start on it.
#include "bind.h"
#include "job.h"
#include "platform.h"
#include "pool.h"

namespace stoker {
namespace {

// A running loop. Dropping the ticket cancels it before anything that it uses can go away.
class Ticket {
 public:
  Ticket(Pool& pool, nb::object job, Array<uint8_t> buffer, Loop loop, bool urgent)
      : pool_(pool),
        kept_{nb::find(pool), std::move(job)},
        buffer_(buffer),
        loop_(std::move(loop)) {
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

// Enough work that taking the pool's lock does not show.
constexpr size_t kBytesPerGrain = 256 << 10;

Ticket* start_probe(Pool& pool, nb::object owner) {
  Job& job = nb::cast<Job&>(owner);
  const size_t grain = job.has_files() ? 4 : 32;
  const auto body = [&job](size_t row, Scratch& scratch) { job.probe(row, scratch); };
  return new Ticket(pool, owner, {}, {body, 0, job.count(), grain}, true);
}

// Eight bytes a row.
Ticket* start_stamp(Pool& pool, nb::object owner, Array<uint8_t> stamps) {
  const Job& job = nb::cast<Job&>(owner);
  require(stamps.size() == job.count() * sizeof(uint64_t), "each row needs room for a stamp");
  const auto body = [&job, to = stamps.data()](size_t row, Scratch& scratch) {
    const uint64_t stamp = job.stamp(row, scratch);
    std::memcpy(to + row * sizeof stamp, &stamp, sizeof stamp);
  };
  return new Ticket(pool, owner, stamps, {body, 0, job.count(), 64}, false);
}

Ticket* start_render(Pool& pool, nb::object owner, size_t begin, size_t end, Array<uint8_t> buffer,
                     size_t origin) {
  Job& job = nb::cast<Job&>(owner);
  require(begin <= end && end <= job.count(), "the rows are out of range");
  const size_t grain =
      job.has_files() ? 1 : kBytesPerGrain * (end - begin) / (buffer.size() + 1) + 1;
  const Buffer bytes{{buffer.data(), buffer.size()}, origin};
  const auto body = [&job, bytes, budget = &pool.budget()](size_t row, Scratch& scratch) {
    job.render(row, bytes, scratch, budget);
  };
  return new Ticket(pool, owner, buffer, {body, begin, end, grain}, false);
}

// For images that no step changes, which need no program.
Ticket* start_convert(Pool& pool, Pixels<4> images, Rows indices, const Output& output,
                      Array<uint8_t> buffer) {
  const Image first = view_of<4>(images);
  const size_t count = indices.size(), bytes = output.bytes({first.height(), first.width()});
  require(bytes && count <= buffer.size() / bytes, "the buffer is too small");
  require(first.channels == 1 || first.channels == output.channels(), "wrong number of channels");
  for (size_t i = 0; i < count; ++i) {
    require(static_cast<size_t>(indices(i)) < images.shape(0), "an index is out of range");
  }
  const auto body = [=, &output](size_t row, Scratch& scratch) {
    const auto image_at = [&](size_t at) {
      Image image = first;
      image.data += indices(at) * images.stride(0);
      return image;
    };
    if (row + kFar < count) __builtin_prefetch(image_at(row + kFar).data);
    if (row + kNear < count) prefetch(image_at(row + kNear));
    scratch.rewind();
    output.write(image_at(row), buffer.data() + row * bytes, buffer.size() >= kStreamingBytes,
                 scratch);
  };
  return new Ticket(pool, nb::find(output), buffer, {body, 0, count, kBytesPerGrain / bytes + 1},
                    false);
}

}  // namespace

void bind_pool(nb::module_& m) {
  m.def("trim_heap", [] { without_gil(platform::trim_heap); });
  nb::class_<Ticket>(m, "Ticket").def("wait", &Ticket::wait, "seconds"_a);
  nb::class_<Pool>(m, "Pool")
      .def(nb::init<int, size_t>(), "threads"_a, "memory"_a = SIZE_MAX)
      .def("probe", start_probe, "job"_a)
      .def("stamp", start_stamp, "job"_a, "stamps"_a.noconvert())
      .def("render", start_render, "job"_a, "begin"_a, "end"_a, "buffer"_a.noconvert(), "origin"_a)
      .def("convert", start_convert, "images"_a.noconvert(), "indices"_a, "output"_a,
           "buffer"_a.noconvert())
      .def("close", &Pool::close);
}

}  // namespace stoker
