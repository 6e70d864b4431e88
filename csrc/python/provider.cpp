// The native base class of every provider.
#include "python/provider.h"

#include <structmember.h>

namespace jitkit::python {

State::State(PyObject* source, PyObject* stored, PyObject* stored_presets)
    : signature(source),
      stored_owner(Ref::share(stored)),
      stored_presets(Ref::share(stored_presets)),
      stored(nb::cast<bundle::Kernel*>(nb::handle(stored))) {}

namespace {

Provider* as_provider(PyObject* self) { return reinterpret_cast<Provider*>(self); }

int initialise(PyObject* self, PyObject* args, PyObject*) {
  PyObject *signature, *stored, *presets;
  if (!PyArg_ParseTuple(args, "OOO!", &signature, &stored, &PyTuple_Type, &presets)) return -1;
  PyObject* result = guarded([&] {
    if (as_provider(self)->state) fail(Fault::argument, "a kernel is initialised only once.");
    as_provider(self)->state = new State(signature, stored, presets);
    return none();
  });
  Py_XDECREF(result);
  return result ? 0 : -1;
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(as_provider(self)->guards);
  if (const State* state = as_provider(self)->state) {
    Py_VISIT(state->signature.source.get());
    Py_VISIT(state->noted_guards.get());
    Py_VISIT(state->interner.values.get());
    for (const auto& row : state->table->rows()) Py_VISIT(row.value.get());
  }
  return 0;
}

int clear(PyObject* self) {
  Py_CLEAR(as_provider(self)->guards);
  delete std::exchange(as_provider(self)->state, nullptr);
  return 0;
}

PyObject* forget(PyObject* self, PyObject*) {
  return guarded([&] {
    State& state = state_of(as_provider(self));
    ++state.epoch;
    const Ref noted = std::move(state.noted_guards);
    // Freeing the old rows can run Python, which must find the new table in place.
    const auto dropped = std::exchange(state.table, std::make_unique<Table<Ref>>());
    return none();
  });
}

PyObject* describe(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  return guarded([&] {
    State& state = state_of(as_provider(self));
    Call call(state.signature, state.interner, false);
    call.bind(args + 2, count - 2, keywords);
    call.apply(args[1]);
    call.read();
    call.device = {};
    check_captures(as_provider(self));
    if (args[0] != Py_True || !state.signature.launch_sets_block) return call.describe(nullptr);
    Dim3 block;
    find_block(call, {}, block);
    return call.describe(&block);
  });
}

PyObject* launch_writing(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  PyObject *writable = null_if_none(args[0]), *grid = null_if_none(args[1]);
  return dispatch(as_provider(self), grid, args[2], args + 3, count - 3, names, writable);
}

// jitkit/_native.pyi describes these.
PyMethodDef methods[] = {
    {"forget", forget, METH_NOARGS, nullptr},
    {"describe", as_method(describe), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {"launch_writing", as_method(launch_writing), METH_FASTCALL | METH_KEYWORDS, nullptr},
    {},
};

PyMemberDef members[] = {{"guards", T_OBJECT, offsetof(Provider, guards), 0, nullptr}, {}};

}  // namespace

PyTypeObject provider_type = [] {
  PyTypeObject type = collected_type("jitkit._native.Provider", sizeof(Provider));
  type.tp_flags |= Py_TPFLAGS_BASETYPE;
  type.tp_new = PyType_GenericNew;
  type.tp_init = initialise;
  type.tp_traverse = traverse;
  type.tp_clear = clear;
  type.tp_dealloc = [](PyObject* self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    Py_TYPE(self)->tp_free(self);
  };
  type.tp_methods = methods;
  type.tp_members = members;
  return type;
}();

}  // namespace jitkit::python
