// Copies start states into generators, at the places that Python has confirmed. This runs between
// samples, when little of it is in the processor's caches, so it calls as little as it can.
#include <nanobind/stl/pair.h>

#include <cstring>

#include "bind.h"
#include "start_states.h"

namespace stoker {
namespace {

// A twister at this position computes new words before its next draw.
constexpr uint32_t kAtEnd = kTwisterWords;
constexpr size_t kTwisterBytes = sizeof(TwisterWords) + sizeof(kAtEnd);

// Compilers make one long copy a string instruction, which is slow at these alignments.
void copy_words(const TwisterWords& words, char* to) {
  constexpr size_t kStep = 16;
  static_assert(kTwisterWords % kStep == 0);
  for (size_t i = 0; i < kTwisterWords; i += kStep) {
    std::memcpy(to + i * sizeof(uint32_t), &words[i], kStep * sizeof(uint32_t));
  }
}

// Its halves are the seeds of Python and NumPy, as in `library_seeds`. In NumPy, these few steps
// would take longer than seeding a small batch does.
uint64_t split_mix(uint64_t value) {
  value += 0x9E3779B97F4A7C15u;
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9u;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EBu;
  return value ^ (value >> 31);
}

// An object, and an offset from its address.
using Place = std::pair<nb::object, size_t>;

// Some of an object's own bytes.
struct Field {
  Field(const Place& place, size_t count) : owner(place.first) {
    const auto size = nb::cast<size_t>(owner.type().attr("__basicsize__"));
    const size_t offset = place.second;
    require(offset >= sizeof(PyObject) && offset <= size && count <= size - offset,
            "the bytes are not among the object's own");
    bytes = {reinterpret_cast<char*>(owner.ptr()) + offset, count};
  }

  nb::object owner;
  std::span<char> bytes;
};

// A field, and what it should hold.
struct Constant {
  Constant(const Place& place, const nb::bytes& contents)
      : field(place, contents.size()), value(contents.c_str(), contents.size()) {}

  bool holds() const { return std::ranges::equal(value, field.bytes); }
  void write() const { std::ranges::copy(value, field.bytes.begin()); }

  Field field;
  std::string value;
};

// A `random.Random`, which keeps its position before its words.
struct PythonTwister {
  void write(size_t row, nb::handle spare_name) {
    const TwisterWords& words = states.at(row);
    std::memcpy(field.bytes.data(), &kAtEnd, sizeof(kAtEnd));
    copy_words(words, field.bytes.data() + sizeof(kAtEnd));
    nb::setattr(field.owner, spare_name, nb::none());
  }

  Field field;
  StartStates states;
};

// Seeds all generators for a sample in one call.
class StateWriter {
 public:
  // `torch` is its generator's memory from the seed on, and `fresh_torch` what seeding leaves
  // there.
  StateWriter(Array<uint8_t> torch, nb::bytes fresh_torch, size_t torch_words, const Place& python,
              const Place& numpy, const Place& spare, nb::bytes no_spare)
      : torch_(torch),
        fresh_torch_(fresh_torch.c_str(), fresh_torch.size()),
        torch_words_(torch_words),
        python_{{python, kTwisterBytes}, StartStates(KeyTail{})},
        numpy_(numpy, kTwisterBytes),
        no_spare_(spare, no_spare) {
    require(fresh_torch.size() == torch.size() && torch_words >= sizeof(uint64_t) &&
                torch_words + sizeof(TwisterWords) <= torch.size(),
            "torch's state has one seed and 624 words");
  }

  void add_guard(const Place& place, nb::bytes value) { guards_.emplace_back(place, value); }

  void add_python(const Place& place, KeyTail key_tail) {
    others_.push_back({{place, kTwisterBytes}, StartStates(std::move(key_tail))});
    others_.back().states.assign(for_torch_.seeds());
  }

  void assign(const std::vector<uint32_t>& seeds) {
    std::vector<uint32_t> high(seeds.size()), low(seeds.size());
    for (size_t i = 0; i < seeds.size(); ++i) {
      const uint64_t mixed = split_mix(seeds[i]);
      high[i] = static_cast<uint32_t>(mixed >> 32);
      low[i] = static_cast<uint32_t>(mixed);
    }
    for_torch_.assign(seeds);
    python_.states.assign(high);
    for_numpy_.assign(low);
    for (PythonTwister& other : others_) other.states.assign(seeds);
  }

  // Returns false, and writes nothing, unless all guards hold.
  bool write(size_t row) {
    if (!std::ranges::all_of(guards_, &Constant::holds)) return false;
    write_numpy(for_numpy_.at(row));
    python_.write(row, spare_name_);
    for (PythonTwister& other : others_) other.write(row, spare_name_);
    write_torch(for_torch_.at(row));
    return true;
  }

 private:
  void write_numpy(const TwisterWords& words) {
    copy_words(words, numpy_.bytes.data());
    std::memcpy(numpy_.bytes.data() + sizeof(words), &kAtEnd, sizeof(kAtEnd));
    no_spare_.write();
  }

  void write_torch(const TwisterWords& words) {
    char* const to = reinterpret_cast<char*>(torch_.data());
    const uint64_t seed = words[0];
    const size_t end = torch_words_ + sizeof words;
    std::memcpy(to, fresh_torch_.data(), torch_words_);
    std::memcpy(to, &seed, sizeof seed);
    copy_words(words, to + torch_words_);
    std::memcpy(to + end, fresh_torch_.data() + end, fresh_torch_.size() - end);
  }

  StartStates for_torch_{std::nullopt}, for_numpy_{std::nullopt};
  Array<uint8_t> torch_;
  std::string fresh_torch_;
  size_t torch_words_;
  PythonTwister python_;
  std::vector<PythonTwister> others_;
  Field numpy_;
  Constant no_spare_;
  std::vector<Constant> guards_;
  nb::object spare_name_ = nb::steal(PyUnicode_InternFromString("gauss_next"));
};

// `bound` is a dict by ids, and the function to call for an object that is not in it.
PyObject* look_up_by_id(PyObject* bound, PyObject* object) {
  const nb::object key = nb::steal(PyLong_FromVoidPtr(object));
  if (!key) return nullptr;
  PyObject* found = PyDict_GetItem(PyTuple_GetItem(bound, 0), key.ptr());
  if (found) return Py_NewRef(found);
  return PyObject_CallFunctionObjArgs(PyTuple_GetItem(bound, 1), object, nullptr);
}

nb::object make_lookup(nb::dict known, nb::callable otherwise) {
  static PyMethodDef method{"look_up_by_id", look_up_by_id, METH_O, nullptr};
  PyObject* function = PyCFunction_New(&method, nb::make_tuple(known, otherwise).ptr());
  if (!function) throw nb::python_error();
  return nb::steal(function);
}

}  // namespace

void bind_seeding(nb::module_& m) {
  nb::class_<StateWriter>(m, "StateWriter")
      .def(nb::init<Array<uint8_t>, nb::bytes, size_t, Place, Place, Place, nb::bytes>(),
           "torch"_a.noconvert(), "fresh_torch"_a, "torch_words"_a, "python"_a, "numpy"_a,
           "spare"_a, "no_spare"_a)
      .def("add_guard", &StateWriter::add_guard)
      .def("add_python", &StateWriter::add_python)
      .def("assign", &StateWriter::assign)
      .def("write", &StateWriter::write);
  m.def("make_lookup", make_lookup, "known"_a, "otherwise"_a);
}

}  // namespace stoker
