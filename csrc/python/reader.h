// Reads Python values into arguments, and builds the key of the variant that they need.
#pragma once

#include <unordered_set>
#include <vector>

#include "core/call.h"
#include "core/dlpack.h"
#include "python/support.h"

namespace jitkit::python {

// The result is null if the object lacks the attribute. No AttributeError is made on the way.
inline Ref optional_attribute(PyObject* object, PyObject* name) {
  PyObject* value;
#if PY_VERSION_HEX < 0x030D0000
  if (_PyObject_LookupAttr(object, name, &value) < 0) throw Raised();
#else
  if (PyObject_GetOptionalAttr(object, name, &value) < 0) throw Raised();
#endif
  return value ? Ref::own(value) : Ref();
}

// Gives equal compile-time values one address, which can then stand for them in a key.
class Interner {
 public:
  PyObject* by_value(PyObject* value) { return recent(value) == value ? value : look_up(value); }
  PyObject* by_identity(PyObject* value);

  Ref values = Ref::own(PyDict_New());  // It keeps every interned object alive.

 private:
  PyObject* look_up(PyObject* value);
  PyObject*& recent(PyObject* value) {
    return recent_[uintptr_t(value) * 0x9e3779b97f4a7c15 >> 56];
  }

  std::unordered_set<PyObject*> known_;
  PyObject* recent_[256] = {};  // Some of `known_`, which are quicker to find here.
};

// Thrown on meeting a fake tensor or a proxy, which means that torch is tracing the program.
struct Traced : Error {
  Traced() : Error(Fault::argument, "a traced tensor has no memory to read.") {}
};

// The part of a Python call that turns values into arguments. Call adds their binding to
// parameters.
class Reader : public jitkit::Call {
 public:
  // Unless `launching`, tensors need no memory and may lie on any devices.
  Reader(const jitkit::Signature& signature, Interner& interner, bool launching)
      : Call(signature), interner_(interner), launching_(launching) {}

  // Appends an argument, or for a tuple several. Only the `traits` named go into the key.
  void read(PyObject* value, uint8_t traits);
  void read_constexpr(PyObject* value);
  void read_option(PyObject* name, PyObject* value);

  void* current_stream(Device device) const;

  // If the tensors come from several exchange-API libraries, adds their streams to `other_streams`.
  void add_library_streams(Device device) {
    if (!other_libraries_.empty()) ask_libraries(device);
  }

  void require_extents() const;  // Refuses a bare pointer, which has no shape.
  void read_storage_sizes();     // Sets the trait kWithin2Gb.
  void add_storage_sizes();      // Also adds that trait to the key.

  PyObject* sources[kMaxArguments];
  std::vector<void*> other_streams;
  PyObject* parameter = nullptr;  // The name of the parameter being read, for errors.
  uint8_t item_traits = 0;        // As in Triton, do_not_specialize does not reach into a tuple.
  std::vector<Layout>* layouts = nullptr;  // If set, it receives each tensor's layout.

 protected:
  ~Reader() = default;

  std::bitset<kMaxArguments> is_bare_pointer_;

 private:
  // The caller fills in the rest of the argument, and commits it.
  Argument& begin(PyObject* source, Kind kind) {
    Argument& argument = next();
    argument.kind = kind;
    sources[count] = source;
    return argument;
  }

  void read_other(PyObject* value, uint8_t traits);
  void read_integer(PyObject* value, uint8_t traits);
  void read_items(PyObject* tuple);
  void add_tuple_type(PyObject* tuple);
  void read_foreign(PyObject* value, uint8_t traits);
  PyObject* adapt(PyObject* value);
  void view_adapted(PyObject* adapted, Argument& argument);
  void view_pointer(PyObject* address, Argument& argument);
  bool view_exchanged(PyObject* value, const dlpack::ExchangeApi& api, Argument& argument);
  bool view_buffer(PyObject* value, Argument& argument);
  void view_capsule(PyObject* capsule, Argument& argument);
  bool view(const dlpack::Tensor& tensor, Argument& argument);
  void note_layout(int32_t rank, const int64_t* shape, const int64_t* strides, int64_t stride_unit,
                   int64_t item_size);
  void add_tensor(PyObject* source, Argument& argument, uint8_t traits);

  // These are in composites.cpp.
  void read_descriptor(PyObject* descriptor);
  void read_mapped_tensor(PyObject* mapped);
  void read_encoded_map(PyObject* map);
  void read_fields(PyObject* dict);
  PyObject* field_of(PyObject* object, PyObject* name);
  std::string field_name(size_t argument, size_t item) const override;

  // These are in streams.cpp, with current_stream.
  void note_library(const dlpack::ExchangeApi* api);
  void note_stream(void* stream);
  void ask_libraries(Device device);
  static const dlpack::ExchangeApi* torch_api();  // It is null until torch is imported.

  Interner& interner_;
  const bool launching_;
  bool is_in_struct_ = false;  // There, a list stands for an array.
  size_t record_format_;       // A hash of the last buffer's format if it has fields, or else zero.
  const dlpack::ExchangeApi* stream_owner_ = nullptr;  // The launch takes this library's stream.
  std::vector<const dlpack::ExchangeApi*> other_libraries_;
  PyObject* bare_pointer_ = nullptr;  // The name of a parameter whose extent is unknown, if any.
  std::vector<Ref> kept_;             // Temporaries that the arguments point into.
};

}  // namespace jitkit::python
