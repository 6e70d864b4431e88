#include "python/routes.h"
// Python.h must come first.
#include <structmember.h>

#include <algorithm>

#include "python/module.h"
#include "python/provider.h"
#include "python/shadowing.h"

namespace jitkit::python {

[[gnu::cold]] Ref call_method(PyObject* name, std::vector<PyObject*> first, Arguments arguments) {
  const size_t count = first.size() + arguments.positional;
  first.insert(first.end(), arguments.values, arguments.values + arguments.size());
  return Ref::own(PyObject_VectorcallMethod(name, first.data(), count, arguments.names));
}

namespace {

Route* as_route(PyObject* self) { return reinterpret_cast<Route*>(self); }
bool is_set(PyObject* member) { return member && member != Py_None; }

bool is_current(const Route* route) { return is_set(route->guards) && holds(route->guards); }

// Hands the exception that is set to the route, which launches another way or raises.
[[gnu::cold]] Ref recover(PyObject* route, PyObject* grid, Arguments arguments) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback) PyException_SetTraceback(error, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return call_method(JITKIT_NAME("_recover"), {route, Ref::own(error), grid}, arguments);
}

// Returns the compiled kernel, as Triton's launch does, or None if torch only recorded the launch.
Ref launch(PyObject* route, PyObject* provider, PyObject* grid, PyObject* presets,
           Arguments arguments) {
  const Ref kept = Ref::share(provider);
  Ref launched;
  PyObject* result =
      dispatch(reinterpret_cast<Provider*>(provider), grid, presets, arguments.values,
               arguments.positional, arguments.names, nullptr, &launched);
  if (!result) return recover(route, grid, arguments);
  Py_DECREF(result);
  if (!launched) return none();
  PyObject* plan = reinterpret_cast<PlanObject*>(launched.get())->plan;
  const Ref entry = Ref::own(PyObject_GetAttr(plan, JITKIT_NAME("entry")));
  if (holds(PyTuple_GET_ITEM(entry.get(), 1))) {
    return Ref::share(PyTuple_GET_ITEM(entry.get(), 0));
  }
  return call_method(JITKIT_NAME("restore_entry"), {provider, plan}, {nullptr, 0, nullptr});
}

PyObject* call_route(PyObject* object, PyObject* const* args, size_t count, PyObject* names) {
  return guarded([&] {
    if (!PyVectorcall_NARGS(count)) fail(Fault::argument, "launch it as kernel[grid](...).");
    Route* self = as_route(object);
    PyObject* grid = args[0];
    const Arguments arguments{args + 1, size_t(PyVectorcall_NARGS(count)) - 1, names};
    Ref result;
    if (is_current(self)) {
      if (is_set(self->provider)) return launch(object, self->provider, grid, nullptr, arguments);
      if (is_set(self->tuner)) {
        result = launch_tuned(self, grid, arguments, false);
      } else if (is_set(self->heuristics)) {
        result = launch_with_heuristics(self, grid, arguments);
      }
    }
    if (result) return result;
    return call_method(JITKIT_NAME("_run_slowly"), {object, grid}, arguments);
  });
}

PyObject* launch_now(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  return guarded([&] {
    if (count < 3 || !PyObject_TypeCheck(args[0], &provider_type)) {
      fail(Fault::argument, "_launch takes a provider, a grid and presets.");
    }
    return launch(self, args[0], args[1], args[2], {args + 3, size_t(count - 3), names});
  });
}

PyObject* ask_if_current(PyObject* self, PyObject*) {
  return guarded([&] { return Ref::own(PyBool_FromLong(is_current(as_route(self)))); });
}

int clear_route(PyObject* self) {
  Py_CLEAR(as_route(self)->guards);
  Py_CLEAR(as_route(self)->provider);
  Py_CLEAR(as_route(self)->tuner);
  Py_CLEAR(as_route(self)->heuristics);
  Py_CLEAR(as_route(self)->owner);
  as_route(self)->choices.reset();
  return 0;
}

PyMethodDef route_methods[] = {
    {"_launch", as_method(launch_now), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {"_is_current", ask_if_current, METH_NOARGS, nullptr},
    {},
};

PyMemberDef route_members[] = {
    {"owner", T_OBJECT_EX, offsetof(Route, owner), 0, nullptr},
    {"_guards", T_OBJECT, offsetof(Route, guards), 0, nullptr},
    {"_provider", T_OBJECT, offsetof(Route, provider), 0, nullptr},
    {"_tuner", T_OBJECT, offsetof(Route, tuner), 0, nullptr},
    {"_heuristics", T_OBJECT, offsetof(Route, heuristics), 0, nullptr},
    {},
};

// A bound method passes its object, here the grid, as the first argument.
PyMappingMethods route_brackets{nullptr, PyMethod_New, nullptr};

// jitkit/_native.pyi describes this.
struct RunMethod {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  PyObject* function;
  PyObject* bypass;
  PyObject* dict;
};

RunMethod* as_run_method(PyObject* self) { return reinterpret_cast<RunMethod*>(self); }

// Serves `owner.run(*args, grid=grid, warmup=False, **keywords)`, or else gives null.
Ref try_run(const RunMethod* method, PyObject* owner, Arguments given) {
  if (given.named() < 2 || given.size() > kMaxValues || are_frames_intercepted()) return {};
  const Ref found = optional_attribute(owner, JITKIT_NAME("_jitkit"));
  if (!found || !PyObject_TypeCheck(found.get(), &route_type)) return {};
  Route* route = as_route(found);
  if (route->owner != owner || !(is_set(route->provider) || is_set(route->tuner))) return {};
  PyObject* bypass;
  if (PyContextVar_Get(method->bypass, Py_None, &bypass)) throw Raised();
  if (Ref::own(bypass).get() != Py_None) return {};

  // Brackets put these two first. Anywhere else, a hook would see them in another order.
  PyObject* const* names = PySequence_Fast_ITEMS(given.names);
  PyObject* const* named = given.values + given.positional;
  const size_t place = std::find(names, names + given.named() - 1, JITKIT_NAME("grid")) - names;
  if (place + 1 == given.named() || names[place + 1] != JITKIT_NAME("warmup")) return {};
  if (named[place + 1] != Py_False || (place && !is_set(route->provider))) return {};
  PyObject* values[kMaxValues];
  std::copy(named + place + 2, named + given.named(),
            std::copy(given.values, named + place, values));
  const Ref others = Ref::own(PyTuple_New(given.named() - 2));
  for (size_t i = 0; i < given.named() - 2; ++i) {
    PyTuple_SET_ITEM(others.get(), i, Py_NewRef(names[i < place ? i : i + 2]));
  }

  const Arguments arguments{values, given.positional, others};
  if (!is_current(route)) return {};
  if (is_set(route->provider))
    return launch(found, route->provider, named[place], nullptr, arguments);
  return is_set(route->tuner) ? launch_tuned(route, named[place], arguments, true) : Ref();
}

PyObject* call_run(PyObject* self, PyObject* const* args, size_t count, PyObject* names) {
  return guarded([&] {
    const size_t positional = PyVectorcall_NARGS(count);
    Ref result;
    if (positional)
      result = try_run(as_run_method(self), args[0], {args + 1, positional - 1, names});
    if (result) return result;
    return Ref::own(PyObject_Vectorcall(as_run_method(self)->function, args, count, names));
  });
}

PyObject* new_run_method(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject *function, *bypass;
  if (!PyArg_ParseTuple(args, "OO!", &function, &PyContextVar_Type, &bypass)) return nullptr;
  PyObject* self = type->tp_alloc(type, 0);
  if (!self) return nullptr;
  as_run_method(self)->vectorcall = call_run;
  as_run_method(self)->function = Py_NewRef(function);
  as_run_method(self)->bypass = Py_NewRef(bypass);
  return self;
}

PyGetSetDef run_method_attributes[] = {
    {"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr},
    {},
};

}  // namespace

PyTypeObject route_type = [] {
  PyTypeObject type = callable_type("jitkit._native.Route", sizeof(Route));
  type.tp_as_mapping = &route_brackets;
  type.tp_flags |= Py_TPFLAGS_BASETYPE;
  type.tp_new = [](PyTypeObject* subtype, PyObject*, PyObject*) {
    // Python has filled a subclass's slot from the `__getitem__` that is only there for Dynamo.
    subtype->tp_as_mapping->mp_subscript = PyMethod_New;
    inherit_fast_call(subtype);
    PyObject* self = subtype->tp_alloc(subtype, 0);
    if (!self) return self;
    as_route(self)->vectorcall = call_route;
    new (&as_route(self)->choices) std::shared_ptr<Choices>;
    return self;
  };
  type.tp_traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(as_route(self)->guards);
    Py_VISIT(as_route(self)->provider);
    Py_VISIT(as_route(self)->tuner);
    Py_VISIT(as_route(self)->heuristics);
    Py_VISIT(as_route(self)->owner);
    if (const Choices* choices = as_route(self)->choices.get()) {
      Py_VISIT(choices->facts.get());
      Py_VISIT(choices->interner.values.get());
      for (const auto& row : choices->table.rows()) Py_VISIT(row.value.get());
    }
    return 0;
  };
  type.tp_clear = clear_route;
  type.tp_dealloc = [](PyObject* self) {
    PyObject_GC_UnTrack(self);
    clear_route(self);
    Py_TYPE(self)->tp_free(self);
  };
  type.tp_methods = route_methods;
  type.tp_members = route_members;
  return type;
}();

PyTypeObject run_method_type = [] {
  PyTypeObject type = callable_type("jitkit._native.RunMethod", sizeof(RunMethod));
  type.tp_flags = (type.tp_flags | Py_TPFLAGS_METHOD_DESCRIPTOR) & ~Py_TPFLAGS_HAVE_GC;
  type.tp_new = new_run_method;
  type.tp_descr_get = [](PyObject* self, PyObject* owner, PyObject*) {
    return is_set(owner) ? PyMethod_New(self, owner) : Py_NewRef(self);
  };
  type.tp_dealloc = [](PyObject* self) {
    Py_DECREF(as_run_method(self)->function);
    Py_DECREF(as_run_method(self)->bypass);
    Py_XDECREF(as_run_method(self)->dict);
    Py_TYPE(self)->tp_free(self);
  };
  type.tp_dictoffset = offsetof(RunMethod, dict);
  type.tp_getset = run_method_attributes;
  return type;
}();

}  // namespace jitkit::python
