// Stores.
#include <algorithm>
#include <system_error>

#include "bind.h"
#include "store.h"

namespace stoker {
namespace {

bool expect_bytes(Store& store, uint64_t key, uint64_t stamp) {
  store.renew_guard();
  const std::optional<Record> record = store.find(key, stamp);
  if (record) store.read_ahead(*record);
  return record.has_value();
}

// A copy, which is checked after it is made, so that no later damage can reach it.
nb::object stored_bytes(Store& store, uint64_t key, uint64_t stamp) {
  store.renew_guard();
  std::optional<Record> record;
  without_gil([&] { record = store.find(key, stamp); });
  if (!record) return nb::none();
  const size_t size = record->payload.size();
  const nb::object copy = nb::steal(PyBytes_FromStringAndSize(nullptr, size));
  if (!copy.is_valid()) throw nb::python_error();
  auto* const to = reinterpret_cast<uint8_t*>(PyBytes_AsString(copy.ptr()));
  bool is_intact = false;
  without_gil([&] {
    std::ranges::copy(record->payload, to);
    record->payload = {to, size};
    is_intact = store.is_intact(*record);
  });
  return is_intact ? copy : nb::none();
}

void store_bytes(Store& store, uint64_t key, uint64_t stamp, nb::bytes bytes) {
  store.renew_guard();
  const Bytes payload = span_of(bytes);
  without_gil([&] {
    if (store.has_room(payload.size())) store.put(key, stamp, {}, payload);
  });
}

// The owner is only kept alive, and with it a borrowed descriptor.
void open_store(Store* store, nb::handle /* owner */, int mapped, int written, nb::bytes path,
                uint64_t offset, size_t slots, size_t length, size_t limit, uint64_t salt,
                bool is_writable, bool is_on_disk, bool rewrites) {
  try {
    new (store)
        Store(mapped, std::make_unique<Writer>(written, std::string(path.c_str(), path.size())),
              {offset, slots, length, limit, salt, is_writable, is_on_disk, rewrites});
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  }
}

bool has_room(Store& store, size_t size) {
  store.renew_guard();
  return store.has_room(size);
}

uint64_t end_of(const Store& store) {
  store.renew_guard();
  return store.end();
}

}  // namespace

void bind_store(nb::module_& m) {
  nb::class_<Store>(m, "Store")
      .def("__init__", open_store, "owner"_a, "mapped"_a, "written"_a, "path"_a, "offset"_a,
           "slots"_a, "length"_a, "limit"_a, "salt"_a, "is_writable"_a, "is_on_disk"_a,
           "rewrites"_a, nb::keep_alive<1, 2>())
      .def("expect", expect_bytes, "key"_a, "stamp"_a)
      .def("has_room", has_room, "size"_a)
      .def("get", stored_bytes, "key"_a, "stamp"_a)
      .def("put", store_bytes, "key"_a, "stamp"_a, "payload"_a)
      .def_prop_ro("end", end_of)
      .def_prop_rw("ceiling", &Store::ceiling, &Store::set_ceiling)
      .def_prop_ro("is_damaged", &Store::is_damaged)
      .def_prop_ro("write_error", &Store::write_error);
}

}  // namespace stoker
