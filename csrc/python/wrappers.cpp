// What Triton's heuristics and autotuner do around a launch whose configuration is cached.
#include "python/routes.h"
// Python.h must come first.
#include <algorithm>

#include "python/categories.h"
#include "python/dicts.h"
#include "python/torch_tensors.h"

namespace jitkit::python {
namespace {

// The fields of the named tuples in jitkit/interop/triton/routes. Both kinds of facts start alike,
// and so do both kinds of form.
enum Fact { kForms, kMakeForm, kInner };
enum HeuristicsFact { kRules = kInner + 1 };
enum TunerFact { kState = kInner + 1, kCache, kHasOwnRun };
enum FormField { kPositional, kKeywords };
enum HeuristicsFormField { kStocks = kKeywords + 1, kPassedOn, kPlaces };
enum TunerFormField { kIsKey = kKeywords + 1, kNargsStock, kRunKeywords };
enum ChoiceField { kGuards, kConfig, kNames, kValues, kHook, kHookStock };

PyObject* at(PyObject* tuple, size_t index) { return PyTuple_GET_ITEM(tuple, index); }
size_t size_of(PyObject* tuple) { return PyTuple_GET_SIZE(tuple); }

bool has_form(Arguments arguments, PyObject* form) {
  PyObject* keywords = at(form, kKeywords);
  if (PyLong_AsSize_t(at(form, kPositional)) != arguments.positional) return false;
  if (keywords == arguments.names) return true;
  if (size_of(keywords) != arguments.named()) return false;
  for (size_t i = 0; i < arguments.named(); ++i) {
    PyObject *known = at(keywords, i), *given = at(arguments.names, i);
    if (known != given && PyUnicode_Compare(known, given)) return false;
  }
  return true;
}

// A form holds all that follows from the number of positional arguments and the keywords' names.
// The result is null if a wrapper has been called in too many ways.
PyObject* find_form(PyObject* facts, Arguments arguments) {
  constexpr Py_ssize_t kMaxForms = 64;
  PyObject* forms = at(facts, kForms);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(forms); ++i) {
    if (has_form(arguments, PyList_GET_ITEM(forms, i))) return PyList_GET_ITEM(forms, i);
  }
  if (PyList_GET_SIZE(forms) >= kMaxForms) return nullptr;
  const Ref names = arguments.names ? Ref::share(arguments.names) : Ref::own(PyTuple_New(0));
  const Ref form = Ref::own(PyObject_CallFunction(at(facts, kMakeForm), "nO",
                                                  Py_ssize_t(arguments.positional), names.get()));
  if (PyList_Append(forms, form)) throw Raised();
  return form;
}

// Triton's wrappers get `grid` and `warmup` as their first keywords, and show them to the library.
PyObject* as_in_run(PyObject* grid, Arguments arguments, size_t index) {
  if (index < arguments.positional) return arguments.values[index];
  if (index < arguments.positional + 2) return index == arguments.positional ? grid : Py_False;
  return arguments.values[index - 2];
}

LentDict by_name(PyObject* stock, PyObject* grid, Arguments arguments) {
  return {stock, [&](size_t i) { return as_in_run(grid, arguments, i); }};
}

// Words of a key that no interned object's address can equal.
enum : uint64_t { kInteger = 1, kObject, kNoDtype, kFirstTorchDtype };

// Adds the value's `dtype` attribute to the key. `plain_tensor` is a type that needs no more
// checks.
void add_dtype(Key& key, Interner& interner, PyObject* value, PyTypeObject*& plain_tensor) {
  if (Py_IS_TYPE(value, plain_tensor))
    return key.add(kFirstTorchDtype + TorchTensors::dtype(value));
  if (PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value) ||
      value == Py_None || PyUnicode_CheckExact(value)) {
    return key.add(kNoDtype);
  }
  // A subclass may have a `dtype` of its own in the place of the native getter.
  PyTypeObject* type = Py_TYPE(value);
  PyObject* found = _PyType_Lookup(type, JITKIT_NAME("dtype"));
  const bool has_getter = found && Py_IS_TYPE(found, &PyGetSetDescr_Type) &&
                          type->tp_getattro == PyObject_GenericGetAttr;
  if (has_getter && TorchTensors::is_one(value)) {
    plain_tensor = type;
    return key.add(kFirstTorchDtype + TorchTensors::dtype(value));
  }
  const Ref dtype = optional_attribute(value, JITKIT_NAME("dtype"));
  key.add(dtype ? uintptr_t(interner.by_value(dtype)) : kNoDtype);
}

// Adds all that decides the key in Triton's own cache: the dtypes, and the values that `key=`
// names.
void describe_call(Key& key, Interner& interner, PyObject* form, Arguments arguments) {
  key.add(uintptr_t(form));
  PyTypeObject* plain_tensor = nullptr;
  for (size_t i = 0, count = arguments.size(); i < count; ++i) {
    PyObject *value = arguments.values[i], *is_key = at(at(form, kIsKey), i);
    if (is_key == Py_True && PyLong_CheckExact(value)) {
      int overflow;
      const int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
      key.add(overflow ? kObject : kInteger);
      key.add(overflow ? uintptr_t(interner.by_value(value)) : integer);
      continue;
    }
    if (is_key == Py_True) {
      key.add(kObject);
      key.add(uintptr_t(interner.by_value(value)));
    }
    if (is_key != Py_None) add_dtype(key, interner, value, plain_tensor);
  }
}

// Returns the autotuner's Choice for this call, or None if Triton's Python must run.
Ref find_choice(Route* route, PyObject* facts, PyObject* form, Arguments arguments) {
  std::shared_ptr<Choices> choices = route->choices;  // Python code may replace the route's.
  if (!choices || choices->facts.get() != facts) {
    choices = std::make_shared<Choices>();
    choices->facts = Ref::share(facts);
    route->choices = choices;
  }
  Key key;
  describe_call(key, choices->interner, form, arguments);
  const Ref* cell = choices->table.find(key);
  if (cell) {
    Ref choice = Ref::share(PyList_GET_ITEM(cell->get(), 0));
    if (holds(at(choice, kGuards))) return choice;
  }
  Ref choice = call_method(JITKIT_NAME("_cached_choice"), {route->object()}, arguments);
  if (choice.get() == Py_None) return choice;
  if (!cell) {
    choices->table.insert(key, Ref::own(Py_BuildValue("[O]", choice.get())));
  } else if (PyList_SetItem(*cell, 0, Py_NewRef(choice))) {
    throw Raised();
  }
  return choice;
}

// Calls a subclass's `run`, and tells the route of any keys that this adds to the cache.
Ref call_own_run(Route* route, PyObject* facts, PyObject* form, PyObject* grid,
                 Arguments arguments) {
  if (at(form, kRunKeywords) == Py_None || are_frames_intercepted()) return {};
  PyObject* values[kMaxValues + 3];
  values[0] = route->owner;
  for (size_t i = 0, count = arguments.size() + 2; i < count; ++i) {
    values[i + 1] = as_in_run(grid, arguments, i);
  }
  const Py_ssize_t cached = PyDict_GET_SIZE(at(facts, kCache));
  PyObject* result = PyObject_VectorcallMethod(JITKIT_NAME("run"), values, 1 + arguments.positional,
                                               at(form, kRunKeywords));
  if (PyDict_GET_SIZE(at(facts, kCache)) <= cached) return Ref::own(result);
  const auto note = [&] {
    const Ref count = Ref::own(PyLong_FromSsize_t(cached));
    call_method(JITKIT_NAME("_note_new_keys"), {route->object(), count}, arguments);
  };
  if (!result) {
    nb::python_error error;  // It holds the exception meanwhile.
    note();
    throw error;
  }
  Ref kept = Ref::own(result);
  note();
  return kept;
}

}  // namespace

Ref launch_with_heuristics(Route* route, PyObject* grid, Arguments arguments) {
  const Ref facts = Ref::share(route->heuristics);
  PyObject* rules = at(facts, kRules);
  const size_t count = size_of(rules);
  if (arguments.size() + count > kMaxValues || are_frames_intercepted()) return {};
  PyObject* form = find_form(facts, arguments);
  if (!form || at(form, kStocks) == Py_None) return {};

  PyObject* values[kMaxValues + 1];
  values[0] = grid;
  std::copy_n(arguments.values, arguments.size(), values + 1);
  const Ref results = Ref::own(PyTuple_New(count));
  const Arguments so_far{values + 1, arguments.positional, nullptr};
  const auto* places = reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(at(form, kPlaces)));
  for (size_t i = 0; i < count; ++i) {
    const LentDict named = by_name(at(at(form, kStocks), i), grid, so_far);
    PyObject* result = Ref::own(PyObject_CallOneArg(at(rules, i), named)).release();
    PyTuple_SET_ITEM(results.get(), i, result);
    values[1 + places[i]] = result;
  }
  return Ref::own(PyObject_Vectorcall(at(facts, kInner), values, 1 + arguments.positional,
                                      at(form, kPassedOn)));
}

Ref launch_tuned(Route* route, PyObject* grid, Arguments arguments, bool is_inside_run) {
  const Ref facts = Ref::share(route->tuner), guards = Ref::share(route->guards);
  PyObject* form = arguments.size() <= kMaxValues ? find_form(facts, arguments) : nullptr;
  if (!form) return {};
  if (!is_inside_run && at(facts, kHasOwnRun) == Py_True) {
    return call_own_run(route, facts, form, grid, arguments);
  }
  const Ref choice = find_choice(route, facts, form, arguments);
  if (choice.get() == Py_None || at(choice, kNames) == Py_None) return {};
  PyObject *added = at(choice, kValues), *hook = null_if_none(at(choice, kHook));
  if (arguments.size() + size_of(added) > kMaxValues || (hook && are_frames_intercepted()))
    return {};

  PyObject* values[kMaxValues + 1];
  values[0] = grid;
  PyObject** next = std::copy_n(arguments.values, arguments.size(), values + 1);
  std::copy_n(PySequence_Fast_ITEMS(added), size_of(added), next);
  const auto launch = [&] {
    return Ref::own(PyObject_Vectorcall(at(facts, kInner), values, 1 + arguments.positional,
                                        at(choice, kNames)));
  };
  const auto set = [&](PyObject* name, PyObject* value) {
    set_unguarded(guards, at(facts, kState), name, value);
  };
  set(JITKIT_NAME("best_config"), at(choice, kConfig));
  if (!hook) return launch();

  const LentDict nargs = by_name(at(form, kNargsStock), grid, arguments);
  set(JITKIT_NAME("nargs"), nargs);
  const Arguments all{values + 1, arguments.positional, at(choice, kNames)};
  Ref::own(PyObject_CallOneArg(hook, by_name(at(choice, kHookStock), grid, all)));
  // Triton reads the configuration after the hook, which may have edited it.
  Ref result = holds(at(choice, kGuards)) && holds(guards)
                   ? launch()
                   : call_method(JITKIT_NAME("_launch_edited"),
                                 {route->object(), at(choice, kConfig), grid}, arguments);
  set(JITKIT_NAME("nargs"), Py_None);
  return result;
}

}  // namespace jitkit::python
