#include "python/call.h"

#include "drivers/driver.h"
#include "python/categories.h"
#include "python/dicts.h"
#include "python/simulated.h"

namespace jitkit::python {

Signature::Signature(PyObject* object) : source(Ref::share(object)) {
  for_each(attribute(source, "parameters"), [&](PyObject* each) {
    parameters.push_back({string_at(each, "name"), bool(integer_at(each, "is_constexpr")),
                          bool(integer_at(each, "is_tuned")), uint8_t(integer_at(each, "traits"))});
    names.push_back(attribute(each, "name"));
    defaults.push_back(integer_at(each, "has_default") ? attribute(each, "default").get()
                                                       : nullptr);
  });
  positional = integer_at(source, "positional");
  variadic = integer_at(source, "variadic");
  launch_sets_block = integer_at(source, "launch_sets_block");
  item_traits = integer_at(source, "item_traits");
  targets = attribute(source, "targets");
  meta_stock = Ref::own(Py_BuildValue("[OO]", attribute(source, "blank_meta").get(), Py_None));
  tuning_key = null_if_none(attribute(source, "tuning_key"));
  const Ref given = attribute(source, "settings");
  for (int i = 0; i < kSettingCount; ++i) {
    default_settings[i] = PyDict_GetItemString(given, kSettingNames[i].data());
  }
}

long Signature::look_up_target(PyObject* name, size_t position) const {
  PyObject* found = lookup(targets, name);
  const long target = found ? PyLong_AsLong(found) : kOption;
  if (PyUnicode_CheckExact(name)) {
    if (position >= last_keywords_.size()) last_keywords_.resize(position + 1);
    last_keywords_[position] = {Ref::share(name), target};
  }
  return target;
}

Call::Call(const Signature& signature, Interner& interner, bool launching)
    : Reader(signature, interner, launching), signature_(signature) {
  item_traits = signature.item_traits;
}

void Call::bind(PyObject* const* args, size_t count, PyObject* keywords) {
  const size_t positional = signature_.positional, given = std::min(count, positional);
  for (size_t i = 0; i < signature_.parameters.size(); ++i) {
    values_[i] = i < given ? args[i] : nullptr;
  }
  if (signature_.variadic) {
    values_[positional] = rest_ = Ref::own(PyTuple_New(count - given));
    for (size_t i = given; i < count; ++i) {
      PyTuple_SET_ITEM(rest_.get(), i - given, Py_NewRef(args[i]));
    }
  } else if (count > positional) {
    fail(Fault::argument, "it takes ", positional, " positional arguments but got ", count, ".");
  }
  for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); ++i) {
    PyObject* name = PyTuple_GET_ITEM(keywords, i);
    if (!assign(signature_.target_of(name, i), name, args[count + i])) {
      fail(Fault::argument, "'", to_string(name), "' was given both by position and by name.");
    }
  }
}

inline bool Call::assign(long index, PyObject* name, PyObject* value) {
  if (index == Signature::kOption) {
    if (option_count_ == kMaxParameters) refuse_too_many_values();
    options_[option_count_++] = {name, value};
    read_option(name, value);
    return true;
  }
  if (index >= 0 ? bool(values_[index]) : bool(settings[~index])) return false;
  if (index >= 0) {
    values_[index] = value;
  } else {
    settings[~index] = null_if_none(value);
  }
  return true;
}

void Call::apply(PyObject* presets) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(presets); ++i) {
    PyObject* pair = PyTuple_GET_ITEM(presets, i);
    PyObject* target = PyTuple_GET_ITEM(pair, 0);
    const long index = PyLong_CheckExact(target) ? PyLong_AsLong(target) : Signature::kOption;
    assign(index, target, PyTuple_GET_ITEM(pair, 1));
  }
}

inline void Call::read_parameter(size_t index) {
  const Parameter& declared = signature_.parameters[index];
  if (!values_[index] && !(values_[index] = signature_.defaults[index])) {
    fail(Fault::argument, "'", declared.name, "' is missing. Pass a value for it.");
  }
  parameter = signature_.names[index];
  first_argument[index] = declared.is_constexpr ? -1 : int(count);
  if (declared.is_constexpr) return read_constexpr(values_[index]);
  Reader::read(values_[index], declared.traits);
}

void Call::read(bool reserves_tuned) {
  for (size_t i = 0, total = signature_.parameters.size(); i < total; ++i) {
    if (values_[i] || !signature_.parameters[i].is_tuned) {
      read_parameter(i);
      continue;
    }
    left_to_tuning[i] = true;
    key.add(Key::kLeftOut);
    const bool is_reserved = reserves_tuned && !signature_.parameters[i].is_constexpr;
    first_argument[i] = is_reserved ? int(count) : -1;
    if (is_reserved) Reader::read(Py_None, 0);
  }
}

void Call::read_tuning_key() {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(signature_.tuning_key); ++i) {
    PyObject* pair = PyTuple_GET_ITEM(signature_.tuning_key, i);
    const size_t index = PyLong_AsSize_t(PyTuple_GET_ITEM(pair, 0));
    PyObject* bucket = PyTuple_GET_ITEM(pair, 1);
    parameter = signature_.names[index];
    if (left_to_tuning[index]) continue;
    if (bucket != Py_None) {
      read_constexpr(Ref::own(PyObject_CallOneArg(bucket, values_[index])));
    } else if (first_argument[index] >= 0 &&
               arguments[first_argument[index]].kind != Kind::tensor) {
      read_constexpr(values_[index]);  // A constexpr or a tensor's dtype is in the key already.
    }
  }
  for (const Setting which : kTunableSettings) {
    if (!settings[which]) continue;
    const Dim3 size = which == kCooperative ? Dim3{to_bool(object_of(settings[which])), 0, 0}
                                            : evaluate(settings[which], "size");
    key.add(Key::kLeftOut - 1 - which);
    key.add(size.x | uint64_t{size.y} << 32);
    key.add(size.z);
  }
}

void Call::read_tuned() {
  key.add(Key::kLeftOut);
  for (size_t i = 0; i < signature_.parameters.size(); ++i) {
    if (left_to_tuning[i]) read_parameter(i);
  }
}

Device Call::requested_device() const {
  if (!settings[kDevice]) return {Device::none, 0};
  const Ref pair =
      Ref::own(PyObject_CallOneArg(JITKIT_CALLBACK("parse_device"), object_of(settings[kDevice])));
  return {int32_t(to_integer(PyTuple_GET_ITEM(pair.get(), 0))),
          int32_t(to_integer(PyTuple_GET_ITEM(pair.get(), 1)))};
}

Device Call::complete(Device partial) {
  int32_t type = partial.type;
  if (type == Device::none) {
    const bool has_cuda = !is_gpu(Device::cuda) || driver_for(Device::cuda).device_count();
    type = has_cuda ? Device::cuda : Device::cpu;
  }
  if (type == Device::cpu) return {type, 0};
  if (is_gpu(type)) return {type, driver_for(type).current_device()};
  const Ref index = Ref::own(PyObject_CallFunction(JITKIT_CALLBACK("current_device"), "i", type));
  return {type, int32_t(to_integer(index))};
}

const void* Call::map_pinned(size_t argument) {
  const void* address = arguments[argument].address;
  if (is_gpu(device.type)) return driver_for(device.type).map_pinned(device.index, address);
  const bool joins =
      device.facts().on_host && asks_true(sources[argument], JITKIT_NAME("is_pinned"));
  return joins ? address : nullptr;
}

// A bare pointer has no shape, and so counts as having elements.
bool Call::is_empty(size_t argument) {
  return !is_bare_pointer_[argument] && !tensor(argument).elements();
}

const dlpack::Tensor& Call::tensor(size_t argument) {
  // The exchange API lends a tensor's sizes with no allocation.
  const dlpack::ExchangeApi* api = type_info(Py_TYPE(sources[argument])).api;
  if (api && !api->read_tensor(sources[argument], &lent_tensor_)) return lent_tensor_;
  if (api) suppress();
  lent_layout_ =
      LoneValue(sources[argument], Ref::own(PyUnicode_FromString(name_of(argument).c_str())))
          .layout();
  for (int64_t& stride : lent_layout_.strides)
    stride /= std::max<int64_t>(lent_layout_.item_size, 1);
  lent_tensor_.rank = lent_layout_.shape.size();
  lent_tensor_.shape = lent_layout_.shape.data();
  lent_tensor_.strides = lent_layout_.strides.data();
  return lent_tensor_;
}

std::vector<Layout> Call::read_layouts() const {
  require_extents();
  // A checked launch is known by having layouts, even if its kernel takes no arguments.
  std::vector<Layout> found(std::max<size_t>(count, 1));
  for (size_t i = 0; i < count; ++i) {
    if (arguments[i].kind == Kind::tensor) found[i] = LoneValue(sources[i], parameter).layout();
  }
  return found;
}

void* Call::stream() {
  PyObject* spec = object_of(settings[kStream]);
  if (device.facts().on_host) {
    if (spec && device.type == Device::cpu) {
      fail(Fault::argument, "a launch on the CPU has no stream. Leave stream= out.");
    }
    if (!simulated::serves(device)) return nullptr;  // The device "sim" ignores streams.
    if (!spec) return reinterpret_cast<void*>(simulated::hooks->current_stream(device.index));
  }
  add_library_streams(device);
  if (!spec) return current_stream(device);
  if (PyLong_CheckExact(spec)) return reinterpret_cast<void*>(to_integer(spec));
  Ref handle = optional_attribute(spec, JITKIT_NAME("cuda_stream"));
  if (!handle) handle = Ref::own(PyObject_CallOneArg(JITKIT_CALLBACK("stream_handle"), spec));
  return reinterpret_cast<void*>(to_integer(handle));
}

Ref Call::apply_rule(PyObject* rule) {
  PyObject* indices = PyTuple_GET_ITEM(rule, 1);
  PyObject* names = PyTuple_GET_ITEM(rule, 2);  // The names of the last values, or None.
  PyObject* values[kMaxParameters + 1];
  size_t count = PyTuple_GET_SIZE(indices);
  for (size_t i = 0; i < count; ++i) {
    PyObject* value = values_[PyLong_AsSize_t(PyTuple_GET_ITEM(indices, i))];
    values[i + 1] = none_if_null(value);
  }
  if (names != Py_None) count -= PyTuple_GET_SIZE(names);
  return Ref::own(PyObject_Vectorcall(PyTuple_GET_ITEM(rule, 0), values + 1,
                                      count | PY_VECTORCALL_ARGUMENTS_OFFSET,
                                      names == Py_None ? nullptr : names));
}

inline uint32_t Call::dimension(PyObject* item, PyObject* spec, const char* what) {
  if (PyUnicode_Check(item)) {
    PyObject* target = lookup(signature_.targets, item);
    const long index = target ? PyLong_AsLong(target) : -1;
    if (index < 0 || !values_[index]) {
      fail(Fault::argument, "the ", what, " names ", repr(item), ", which is not a parameter.");
    }
    item = spec = values_[index];
  }
  int overflow;
  const int64_t size = PyLong_AsLongLongAndOverflow(item, &overflow);
  if (uint64_t(size) <= UINT32_MAX) return size;
  if (PyErr_Occurred()) {
    suppress();
    fail(Fault::argument, "the ", what, " must be one to three integers but is ", repr(spec),
         ". To divide and round up, use jk.cdiv.");
  }
  if (overflow > 0 || size > 0) {
    fail(Fault::launch, "the ", what, " ", repr(spec), " is over CUDA's limit. Use a smaller one.");
  }
  fail(Fault::argument, "the ", what, " ", repr(spec), " is negative. Sizes start at 0.");
}

Dim3 Call::evaluate(Given size, const char* what) {
  PyObject* spec = object_of(size);
  PyObject* rule_type = JITKIT_CALLBACK("Rule");
  Ref made;
  if (!PyTuple_CheckExact(spec) && !PyLong_CheckExact(spec)) {
    if (PyCallable_Check(spec)) {
      spec = made = Ref::own(PyObject_CallMethod(signature_.source, "extent", "Os", spec, what));
    }
    if (Py_IS_TYPE(spec, reinterpret_cast<PyTypeObject*>(rule_type)))
      spec = made = apply_rule(spec);
    if (PyList_Check(spec)) spec = made = Ref::own(PyList_AsTuple(spec));
  }
  const Py_ssize_t rank = PyTuple_Check(spec) ? PyTuple_GET_SIZE(spec) : 0;
  if (rank < 1 || (rank > 3 && !integer_at(signature_.source, "ignores_extra_sizes"))) {
    return {dimension(spec, spec, what), 1, 1};
  }
  const auto axis = [&](Py_ssize_t i) {
    return i < rank ? dimension(PyTuple_GET_ITEM(spec, i), spec, what) : 1;
  };
  return {axis(0), axis(1), axis(2)};
}

Dim3 Call::grid_from_meta(PyObject* function) {
  const LentDict meta(signature_.meta_stock, [&](size_t i) { return values_[i]; });
  return evaluate(Ref::own(PyObject_CallOneArg(function, meta)).get(), "grid");
}

Ref Call::describe(const Dim3* block) {
  read_storage_sizes();
  nb::list bound, rows, options, given;
  for (size_t i = 0; i < signature_.parameters.size(); ++i) {
    if (values_[i]) bound.append(nb::make_tuple(i, nb::handle(values_[i]), first_argument[i]));
  }
  for (size_t i = 0; i < count; ++i) {
    const Argument& each = arguments[i];
    const bool is_map_size = each.kind == Kind::integer && sources[i] == Py_None;
    const nb::object value = is_map_size ? nb::int_(each.integer) : nb::borrow(sources[i]);
    rows.append(nb::make_tuple(int(each.kind), each.traits, each.dtype.id(), each.size, value));
  }
  for (size_t i = 0; i < option_count_; ++i) {
    options.append(nb::make_tuple(nb::handle(options_[i].name), nb::handle(options_[i].value)));
  }
  for (const Given each : settings) given.append(nb::handle(none_if_null(object_of(each))));
  const nb::object shape =
      block ? nb::object(nb::make_tuple(block->x, block->y, block->z)) : nb::none();
  nb::object made = nb::handle(JITKIT_CALLBACK("make_call"))(
      nb::handle(signature_.source.get()), nb::make_tuple(device.type, device.index), bound, rows,
      options, given, shape, mode);
  return Ref::own(made.release().ptr());
}

LoneValue::LoneValue(PyObject* value, PyObject* name) {
  call_.parameter = name;
  call_.layouts = &layouts_;
  call_.Reader::read(value, 0);
  call_.require_extents();
  layouts_.resize(1);
}

}  // namespace jitkit::python
