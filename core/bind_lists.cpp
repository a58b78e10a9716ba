// Reads Python's lists, in a tenth of the time that Python itself takes.
#include "bind.h"

namespace stoker {
namespace {

// Returns false unless each index is in range, and its entry is a plain int of at most 64 bits.
bool take_integers(nb::handle entries, Rows indices, Array<int64_t> taken) {
  require(taken.size() == indices.size(), "each index needs a place");
  if (!PyList_CheckExact(entries.ptr())) return false;
  const Py_ssize_t length = PyList_Size(entries.ptr());
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices(i) < 0 || indices(i) >= length) return false;
    PyObject* const entry = PyList_GetItem(entries.ptr(), indices(i));
    if (!PyLong_CheckExact(entry)) return false;
    int overflow = 0;
    taken(i) = PyLong_AsLongLongAndOverflow(entry, &overflow);
    if (overflow) return false;
  }
  return true;
}

}  // namespace

void bind_lists(nb::module_& m) {
  m.def("take_integers", take_integers, "entries"_a, "indices"_a, "taken"_a.noconvert());
}

}  // namespace stoker
