#include "python/reader.h"

#include <cstring>

#include "python/categories.h"
#include "python/torch_tensors.h"

namespace jitkit::python {
namespace {

constexpr uint8_t kAllTraits = 0xff;

// In a key, a compile-time value must not be mistaken for an argument.
uint64_t constexpr_word(Kind kind, uint64_t detail = 0) {
  return Key::word(kind, kAllTraits, detail);
}

double to_real(PyObject* value) {
  const double real = PyFloat_AsDouble(value);
  if (real == -1 && PyErr_Occurred()) throw Raised();
  return real;
}

}  // namespace

PyObject* Interner::by_identity(PyObject* value) {
  if (!known_.count(value)) {
    if (PyDict_SetItem(values, Ref::own(PyLong_FromVoidPtr(value)), value)) throw Raised();
    known_.insert(value);
  }
  return value;
}

PyObject* Interner::look_up(PyObject* value) {
  if (known_.count(value)) return recent(value) = value;
  const Ref typed = Ref::own(PyTuple_Pack(2, Py_TYPE(value), value));
  PyObject* first = PyDict_SetDefault(values, typed, value);
  if (!first) throw Raised();
  known_.insert(first);
  return first;
}

void Reader::read(PyObject* value, uint8_t traits) {
  PyTypeObject* type = Py_TYPE(value);
  if (type == last_exchanged.type) {
    Argument& argument = next();
    if (!view_exchanged(value, *last_exchanged.api, argument)) return read_foreign(value, traits);
    add_tensor(value, argument, traits);
  } else if (type == &PyLong_Type) {
    read_integer(value, traits);
  } else if (type == &PyFloat_Type) {
    begin(value, Kind::real).real = PyFloat_AS_DOUBLE(value);
    commit(0);
  } else if (value == Py_None) {
    begin(value, Kind::none);
    commit(0);
  } else if (type == &PyBool_Type) {
    begin(value, Kind::boolean).integer = value == Py_True;
    commit(0);
  } else {
    read_other(value, traits);
  }
}

void Reader::read_other(PyObject* value, uint8_t traits) {
  const TypeInfo& info = type_info(Py_TYPE(value));
  switch (info.category) {
    case Category::exchanged:
      last_exchanged = info;
      TorchTensors::meet(value, *info.api);
      return read(value, traits);
    case Category::array:
    case Category::record: {
      Argument& argument = next();
      if (!view_buffer(value, argument)) return read_foreign(value, traits);
      if (info.category == Category::array && argument.kind == Kind::tensor) {
        return add_tensor(value, argument, traits);
      }
      argument.kind = Kind::record;
      argument.dtype = {};
      sources[count] = value;
      commit(0);
      // A record's fields are compared with the struct's once for each key. ctypes gives no format
      // for a packed struct or a union, so there the class stands for it.
      if (record_format_) return key.add(record_format_);
      return key.add(uintptr_t(interner_.by_identity(reinterpret_cast<PyObject*>(info.type))));
    }
    case Category::boolean:
      return read(to_bool(value) ? Py_True : Py_False, traits);
    case Category::integer:
      return read_integer(kept_.emplace_back(Ref::own(PyNumber_Index(value))), traits);
    case Category::real:
      begin(value, Kind::real).real = to_real(value);
      return commit(0);
    case Category::tuple:
      return read_items(value);
    case Category::descriptor:
      return read_descriptor(value);
    case Category::gluon_descriptor:
      read_descriptor(value);
      return read_constexpr(field_of(value, JITKIT_NAME("layout")));
    case Category::mapped_tensor:
      return read_mapped_tensor(value);
    case Category::encoded_map:
      return read_encoded_map(value);
    case Category::struct_:
      return read_fields(value);
    case Category::foreign:
      if (is_in_struct_ && PyList_Check(value)) {
        return read_items(kept_.emplace_back(Ref::own(PyList_AsTuple(value))));
      }
      return read_foreign(value, traits);
    default:
      begin(value, Kind::constexpr_);
      commit(0);
      return read_constexpr(value);
  }
}

[[gnu::always_inline]] inline void Reader::read_integer(PyObject* value, uint8_t traits) {
  int overflow;
  int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow) {
    integer = PyLong_AsUnsignedLongLong(value);
    if (PyErr_Occurred()) {
      PyErr_Clear();
      fail(Fault::argument, "'", to_string(parameter), "' is an integer outside the range of ",
           "64 bits. Pass a float, or a smaller value.");
    }
  }
  Argument& argument = begin(value, Kind::integer);
  argument.integer = integer;
  argument.traits = integer_traits(integer, overflow);
  commit(traits);
}

// A named tuple's class is kept alive, so that no other class can take its address in a key.
void Reader::add_tuple_type(PyObject* tuple) {
  PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(tuple));
  key.add(uintptr_t(PyTuple_CheckExact(tuple) ? type : interner_.by_identity(type)));
}

void Reader::read_items(PyObject* tuple) {
  const Depth depth;
  const size_t size = PyTuple_GET_SIZE(tuple);
  begin(tuple, Kind::tuple).size = size;
  commit(0);
  add_tuple_type(tuple);
  for (size_t i = 0; i < size; ++i) read(PyTuple_GET_ITEM(tuple, i), item_traits);
}

void Reader::read_constexpr(PyObject* value) {
  if (PyLong_CheckExact(value)) {
    int overflow;
    const int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    key.add(constexpr_word(Kind::integer, overflow != 0));
    return key.add(overflow ? uintptr_t(interner_.by_value(value)) : integer);
  }
  if (value == Py_None) return key.add(constexpr_word(Kind::none));
  if (PyBool_Check(value)) return key.add(constexpr_word(Kind::boolean, value == Py_True));

  const Depth depth;
  const Category category =
      PyTuple_CheckExact(value) ? Category::tuple : type_info(Py_TYPE(value)).category;
  uint64_t detail;
  if (category == Category::tuple) {
    key.add(constexpr_word(Kind::tuple, PyTuple_GET_SIZE(value)));
    add_tuple_type(value);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); ++i) {
      read_constexpr(PyTuple_GET_ITEM(value, i));
    }
    return;
  } else if (category == Category::wrapper) {
    return read_constexpr(Ref::own(PyObject_GetAttr(value, JITKIT_NAME("value"))));
  } else if (category == Category::real) {
    const double real = to_real(value);  // Its bits are keyed, since -0.0 == 0.0.
    std::memcpy(&detail, &real, sizeof detail);
  } else if (category == Category::function) {
    detail = uintptr_t(interner_.by_identity(value));
  } else if (category == Category::exchanged ||
             Py_TYPE(value)->tp_hash == PyObject_HashNotImplemented) {
    fail(Fault::argument, "'", to_string(parameter), "' is fixed at compile time, so it cannot be ",
         "a ", Py_TYPE(value)->tp_name, ". Pass a number, a string, a dtype or a tuple of those.");
  } else {
    detail = uintptr_t(interner_.by_value(value));
  }
  key.add(constexpr_word(category == Category::real ? Kind::real : Kind::constexpr_));
  key.add(detail);
}

void Reader::read_option(PyObject* name, PyObject* value) {
  parameter = name;
  // An autotuner adds three small integers to each launch, and each shares a word with its tag.
  int overflow;
  const long number = PyLong_CheckExact(value) ? PyLong_AsLongAndOverflow(value, &overflow) : -1;
  const bool is_small = number >= 0 && number < INT32_MAX;
  key.add(constexpr_word(Kind::record, is_small ? number + 1 : 0));
  key.add(uintptr_t(interner_.by_value(name)));
  if (is_small) return;
  if (!PyDict_Check(value)) return read_constexpr(value);
  // Triton's extern_libs option is a dict.
  read_constexpr(Ref::own(PyList_AsTuple(Ref::own(PyDict_Items(value)))));
}

}  // namespace jitkit::python
