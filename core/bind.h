// What the bind*.cpp files share. Only they know Python: they check arguments and keep borrowed
// memory alive.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <thread>

#include "digest.h"
#include "image.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace stoker {

template <typename T, int kDimensions = 1>
using Array = nb::ndarray<T, nb::ndim<kDimensions>, nb::c_contig, nb::device::cpu>;
template <int kDimensions>
using Pixels = nb::ndarray<const uint8_t, nb::ndim<kDimensions>, nb::device::cpu>;
using Rows = Array<const int64_t>;

inline void require(bool condition, const char* complaint) {
  if (!condition) throw nb::value_error(complaint);
}

inline Bytes span_of(const nb::bytes& bytes) {
  return {static_cast<const uint8_t*>(bytes.data()), bytes.size()};
}

// Python ends a daemon thread that takes the GIL back during shutdown by unwinding it, which would
// release Python objects without the GIL. Such a thread sleeps until the process ends instead.
inline void take_gil_back(PyThreadState* state) {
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
  require(array.shape(c) >= 1 && array.shape(c) <= kMaxPlanes, "images have 1 to 4 planes");
  require(array.shape(y) <= INT32_MAX && array.shape(x) <= INT32_MAX, "the image is too large");
  const Size size{static_cast<int>(array.shape(y)), static_cast<int>(array.shape(x))};
  return {const_cast<uint8_t*>(array.data()),
          static_cast<int>(array.shape(c)),
          Rect::of(size),
          array.stride(c),
          array.stride(y),
          array.stride(x)};
}

void bind_store(nb::module_& m);
void bind_job(nb::module_& m);
void bind_pool(nb::module_& m);
void bind_sample(nb::module_& m);
void bind_seeding(nb::module_& m);
void bind_hooks(nb::module_& m);
void bind_lists(nb::module_& m);

}  // namespace stoker
