// Diverts the calls of another extension's function, such as cv2.imread, which has no code to swap.
// Python calls a built-in function through a pointer in the function object, if that is set. So
// setting it catches every name that the function has, and changes nothing that Python can read.
#include <unordered_map>

#include "bind.h"

namespace stoker {
namespace {

// Its references are never released, because a thread may be in a call at any time.
struct Diversion {
  vectorcallfunc own_call;
  PyObject *thread, *name, *compiler;
};

// Callers hold the GIL.
std::unordered_map<PyObject*, Diversion>& diversions() {
  static auto* const all = new std::unordered_map<PyObject*, Diversion>;
  return *all;
}

vectorcallfunc& pointer_at(nb::handle object, size_t offset) {
  return *reinterpret_cast<vectorcallfunc*>(reinterpret_cast<char*>(object.ptr()) + offset);
}

// The stable ABI does not say where a function object has that pointer. It is the one field that
// Python leaves empty in a function that takes a tuple, and sets in one that takes a single object.
std::optional<size_t> find_call_offset() {
  constexpr PyCFunction nothing = [](PyObject*, PyObject*) { return Py_NewRef(Py_None); };
  static PyMethodDef of_tuple{"probe", nothing, METH_VARARGS, nullptr};
  static PyMethodDef of_object{"probe", nothing, METH_O, nullptr};
  const nb::object unset = nb::steal(PyCFunction_New(&of_tuple, nullptr));
  const nb::object set = nb::steal(PyCFunction_New(&of_object, nullptr));
  if (!unset || !set) throw nb::python_error();
  const auto size = nb::cast<size_t>(set.type().attr("__basicsize__"));
  std::vector<size_t> found;
  for (size_t offset = sizeof(PyObject); offset + sizeof(void*) <= size; offset += sizeof(void*)) {
    if (!pointer_at(unset, offset) && pointer_at(set, offset)) found.push_back(offset);
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

std::optional<size_t> call_offset;

bool can_divert(nb::handle function) { return call_offset && PyCFunction_Check(function.ptr()); }

vectorcallfunc& call_of(nb::handle function) { return pointer_at(function, *call_offset); }

PyObject* call_with_tuple(PyObject* function, PyObject* arguments, PyObject* keywords) {
  const auto call = reinterpret_cast<ternaryfunc>(PyType_GetSlot(&PyCFunction_Type, Py_tp_call));
  return call(function, arguments, keywords);
}

// This thread's rule, or None. `torch.compile` would try to compile one, so there is none under it.
PyObject* find_rule(const Diversion& diversion) {
  PyObject* const compiler = PyObject_CallNoArgs(diversion.compiler);
  if (!compiler) return nullptr;
  const bool is_compiling = compiler != Py_None && compiler != Py_False;
  Py_DECREF(compiler);
  if (is_compiling) Py_RETURN_NONE;
  PyObject* const rules = PyObject_GetAttrString(diversion.thread, "rules");
  PyObject* const rule = rules ? PyObject_CallMethod(rules, "get", "O", diversion.name) : nullptr;
  Py_XDECREF(rules);
  return rule;
}

// Returns false after an error. What it has made is the caller's to release either way.
bool pack(PyObject* const* values, Py_ssize_t count, PyObject* names, PyObject*& arguments,
          PyObject*& keywords) {
  if (!(arguments = PyTuple_New(count)) || !(keywords = PyDict_New())) return false;
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SetItem(arguments, i, Py_NewRef(values[i]));
  for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); ++i) {
    if (PyDict_SetItem(keywords, PyTuple_GetItem(names, i), values[count + i])) return false;
  }
  return true;
}

// It has no destructors, which would run without the GIL when Python unwinds a daemon thread.
PyObject* call_diverted(PyObject* function, PyObject* const* values, size_t count,
                        PyObject* names) {
  const Diversion diversion = diversions().at(function);
  PyObject *rule = find_rule(diversion), *arguments = nullptr, *keywords = nullptr;
  PyObject* result = nullptr;
  if (rule && pack(values, PyVectorcall_NARGS(count), names, arguments, keywords)) {
    result = rule == Py_None
                 ? Py_NewRef(Py_NotImplemented)
                 : PyObject_CallFunctionObjArgs(rule, function, arguments, keywords, nullptr);
  }
  if (result == Py_NotImplemented) {
    Py_DECREF(result);
    result = diversion.own_call ? diversion.own_call(function, values, count, names)
                                : call_with_tuple(function, arguments, keywords);
  }
  for (PyObject* own : {rule, arguments, keywords}) Py_XDECREF(own);
  return result;
}

void prepare_diversion(nb::handle function, nb::handle thread, nb::str name,
                       nb::callable compiler) {
  require(can_divert(function), "only a built-in function can be diverted");
  if (diversions().contains(function.ptr())) return;
  diversions()[function.inc_ref().ptr()] = {call_of(function), thread.inc_ref().ptr(),
                                            name.release().ptr(), compiler.release().ptr()};
}

// A pointer that somebody else has set is left alone.
void divert(nb::handle function, bool is_on) {
  const vectorcallfunc own = diversions().at(function.ptr()).own_call;
  vectorcallfunc& call = call_of(function);
  if (call == (is_on ? own : call_diverted)) call = is_on ? call_diverted : own;
}

}  // namespace

void bind_hooks(nb::module_& m) {
  call_offset = find_call_offset();
  m.def("can_divert", can_divert, "function"_a.none());
  m.def("prepare_diversion", prepare_diversion, "function"_a, "thread"_a, "name"_a, "compiler"_a);
  m.def("divert", divert, "function"_a, "is_on"_a);
}

}  // namespace stoker
