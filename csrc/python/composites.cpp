// Reads the values that hold other values: descriptors, tensor maps and the dicts of structs.
#include "core/tensor_map.h"
#include "python/call.h"
#include "python/categories.h"

namespace jitkit::python {
namespace {

// A compiler needs no sizes, so unless `launching`, a tensor with no memory gets made-up ones.
Layout layout_in_elements(PyObject* tensor, PyObject* name, DType dtype, size_t rank,
                          bool launching) {
  Layout layout{dtype.size(), std::vector<int64_t>(rank, 1), std::vector<int64_t>(rank, 0)};
  try {
    layout = LoneValue(tensor, name).layout();
  } catch (const Traced&) {
    if (launching) throw;
  } catch (const Raised&) {
    if (launching) throw;
    suppress();
  }
  for (int64_t& stride : layout.strides) {
    if (!dtype.size() || dtype.size() != layout.item_size || stride % layout.item_size) {
      fail(Fault::argument, "a tensor map needs an array of numbers, whose strides are whole ",
           "numbers of elements. Map a contiguous copy.");
    }
    stride /= layout.item_size;
  }
  return layout;
}

}  // namespace

PyObject* Reader::field_of(PyObject* object, PyObject* name) {
  return kept_.emplace_back(Ref::own(PyObject_GetAttr(object, name)));
}

// Reads Triton's TensorDescriptor as these items: its tensor, its shape, its strides, whether it
// pads with NaN, and whether it rounds to TF32.
void Reader::read_descriptor(PyObject* descriptor) {
  if (kept_.empty()) kept_.reserve(32);  // That is enough for three descriptors.
  const auto field = [&](PyObject* name) { return field_of(descriptor, name); };
  const auto sizes = [&](PyObject* name) -> PyObject* {
    return kept_.emplace_back(
        Ref::own(PySequence_Tuple(Ref::own(PyObject_GetAttr(descriptor, name)))));
  };
  PyObject *shape = sizes(JITKIT_NAME("shape")), *strides = sizes(JITKIT_NAME("strides"));
  PyObject* block_shape = sizes(JITKIT_NAME("block_shape"));
  // Triton checks this when a descriptor is made, but its fields can be assigned afterwards.
  const Py_ssize_t rank = PyTuple_GET_SIZE(block_shape);
  if (rank < 1 || rank > 5 || PyTuple_GET_SIZE(shape) != rank ||
      PyTuple_GET_SIZE(strides) != rank) {
    fail(Fault::argument, "the descriptor '", to_string(parameter), "' has the shape ", repr(shape),
         ", the strides ", repr(strides), " and the block shape ", repr(block_shape),
         ". Give all three the same number of axes, from 1 to 5.");
  }
  const Depth depth;
  const size_t first = count;
  begin(descriptor, Kind::descriptor);
  commit(0);
  read(field(JITKIT_NAME("base")), 0);
  for (PyObject* items : {shape, strides}) {
    for (Py_ssize_t axis = 0; axis < rank; ++axis) read(PyTuple_GET_ITEM(items, axis), 0);
  }
  PyObject* padding = field(JITKIT_NAME("padding"));
  const int pads_with_nan = padding != JITKIT_NAME("zero")
                                ? PyObject_RichCompareBool(padding, JITKIT_NAME("nan"), Py_EQ)
                                : 0;
  if (pads_with_nan < 0) throw Raised();
  PyObject* rounds =
      kept_.emplace_back(optional_attribute(descriptor, JITKIT_NAME("round_f32_to_tf32")));
  if (!rounds) rounds = Py_False;
  read(pads_with_nan ? Py_True : Py_False, 0);
  read(rounds, 0);
  arguments[first].size = count - first - 1;
  read_constexpr(rounds);
  read_constexpr(block_shape);
}

// Reads what jk.tensor_map returns as a descriptor, with the shape and strides that its tensor has
// now. They have no Python objects, so their sources are None until the call is described.
void Reader::read_mapped_tensor(PyObject* mapped) {
  PyObject* base = field_of(mapped, JITKIT_NAME("base"));
  PyObject* tiling = field_of(mapped, JITKIT_NAME("tiling"));
  const Py_ssize_t rank = PyObject_Length(field_of(mapped, JITKIT_NAME("block_shape")));
  if (rank < 0) throw Raised();
  const Depth depth;
  begin(mapped, Kind::descriptor).size = 2 * rank + 3;
  commit(0);
  read(base, 0);
  if (arguments[count - 1].kind != Kind::tensor || sources[count - 1] != base) {
    fail(Fault::argument, "a tensor map describes a tensor, but got a ", Py_TYPE(base)->tp_name,
         ".");
  }

  dlpack::Tensor tensor{};
  Layout layout;
  const dlpack::ExchangeApi* api = type_info(Py_TYPE(base)).api;
  if (!api || api->read_tensor(base, &tensor)) {
    if (api) suppress();
    layout = layout_in_elements(base, parameter, arguments[count - 1].dtype, rank, launching_);
    tensor.rank = layout.shape.size();
    tensor.shape = layout.shape.data();
    tensor.strides = layout.strides.data();
  }
  if (tensor.rank != rank) {
    fail(Fault::argument, "the box of a tensor map has ", rank, " sides, but its tensor has ",
         tensor.rank, " axes. Give one side for each axis.");
  }
  const auto add = [&](int64_t integer) {
    begin(Py_None, Kind::integer).integer = integer;
    commit(0);
  };
  for (int32_t axis = 0; axis < rank; ++axis) add(tensor.shape[axis]);
  for (int32_t axis = 0; axis < rank; ++axis) {
    add(stride_for_map(tensor.shape[axis], tensor.stride(axis), axis, rank));
  }
  read(to_bool(field_of(mapped, JITKIT_NAME("fills_nan"))) ? Py_True : Py_False, 0);
  read(to_bool(field_of(tiling, JITKIT_NAME("rounds"))) ? Py_True : Py_False, 0);
  read_constexpr(tiling);
}

// cuda-python's CUtensorMap holds the driver's own bytes, which are passed on as a record.
void Reader::read_encoded_map(PyObject* map) {
  const int64_t address =
      to_integer(Ref::own(PyObject_CallMethodNoArgs(map, JITKIT_NAME("getPtr"))));
  Argument& argument = begin(map, Kind::record);
  argument.address = reinterpret_cast<void*>(address);
  argument.size = kMapBytes;
  if (layouts) note_layout(0, nullptr, nullptr, 1, kMapBytes);
  commit(0);
}

// The names go into the key, so a plan knows the field that each item fills. The items are taken
// first, since reading one may run Python code that changes the dict.
void Reader::read_fields(PyObject* dict) {
  const Depth depth;
  const size_t size = PyDict_GET_SIZE(dict);
  PyObject* items = kept_.emplace_back(Ref::own(PyTuple_New(size)));
  begin(dict, Kind::struct_).size = size;
  commit(0);
  Py_ssize_t position = 0, taken = 0;
  for (PyObject *name, *item; PyDict_Next(dict, &position, &name, &item);) {
    if (!PyUnicode_CheckExact(name)) {
      fail(Fault::argument, "'", to_string(parameter), "' has a key that is a ",
           Py_TYPE(name)->tp_name, ". A struct's fields are named by plain strings.");
    }
    key.add(uintptr_t(interner_.by_value(name)));
    PyTuple_SET_ITEM(items, taken++, Py_NewRef(item));
  }
  const bool was_in_struct = std::exchange(is_in_struct_, true);
  for (size_t i = 0; i < size; ++i) read(PyTuple_GET_ITEM(items, i), item_traits);
  is_in_struct_ = was_in_struct;
}

std::string Reader::field_name(size_t argument, size_t item) const {
  const Ref names = Ref::own(PyDict_Keys(sources[argument]));
  PyObject* name = PyList_GetItem(names, item);
  if (!name) throw Raised();
  return to_string(name);
}

}  // namespace jitkit::python
