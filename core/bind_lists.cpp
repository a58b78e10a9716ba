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

// Looks each cell up in its column's dict. Any but a str or an int is first spelled as text, since
// 1.0 and True would be found as 1. A row that ends early has empty texts.
void look_up_cells(nb::list rows, nb::list columns, nb::handle spell, Array<uint32_t, 2> found) {
  require(found.shape(0) == columns.size() && found.shape(1) == rows.size(), "a cell has no place");
  const nb::object empty = nb::str(""), no = spell(false), yes = spell(true);
  const size_t width = columns.size();
  for (size_t row = 0; row < rows.size(); ++row) {
    const nb::list cells{nb::handle(rows[row])};
    for (size_t column = 0, count = cells.size(); column < width; ++column) {
      nb::handle key = column < count ? PyList_GetItem(cells.ptr(), column) : empty.ptr();
      nb::object text;
      if (PyBool_Check(key.ptr())) key = key.is(Py_True) ? yes : no;
      if (!PyUnicode_CheckExact(key.ptr()) && !PyLong_CheckExact(key.ptr()))
        key = text = spell(key);
      PyObject* const number = PyObject_GetItem(PyList_GetItem(columns.ptr(), column), key.ptr());
      if (!number) throw nb::python_error();
      found(column, row) = PyLong_AsLong(nb::steal(number).ptr());
    }
  }
}

}  // namespace

void bind_lists(nb::module_& m) {
  m.def("take_integers", take_integers, "entries"_a, "indices"_a, "taken"_a.noconvert());
  m.def("look_up_cells", look_up_cells, "rows"_a, "columns"_a, "spell"_a, "found"_a.noconvert());
}

}  // namespace stoker
