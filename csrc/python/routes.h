// The warm path of a launch of another library's Triton kernel. jitkit/interop/triton/routes sets
// it up. Each function, autotuner and set of heuristics has a route, which calls the next one
// inwards.
#pragma once

#include "python/guards.h"
// Python.h must come first.
#include <memory>
#include <vector>

#include "python/reader.h"

namespace jitkit::python {

// An autotuner's choices by kind of call. Each is kept in a list of one, so that it can be
// replaced.
struct Choices {
  Ref facts;  // They are valid with these TunerFacts only.
  Interner interner;
  Table<Ref> table;
};

// jitkit/_native.pyi describes the Python members.
struct Route {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  PyObject* owner;
  PyObject* guards;
  PyObject* provider;
  PyObject* tuner;
  PyObject* heuristics;
  std::shared_ptr<Choices> choices;

  PyObject* object() { return &ob_base; }
};

// A call's arguments without its grid, laid out as for vectorcall.
struct Arguments {
  PyObject* const* values;
  size_t positional;
  PyObject* names;

  size_t named() const { return names ? PyTuple_GET_SIZE(names) : 0; }
  size_t size() const { return positional + named(); }
};

// Longer lists of arguments take the slow path.
constexpr size_t kMaxValues = 256;

Ref call_method(PyObject* name, std::vector<PyObject*> first, Arguments arguments);

// Whether torch.compile, or a debugger, is handed each Python frame before it runs. A library's
// functions are then called from the slow path, which keeps torch.compile out of them.
inline bool are_frames_intercepted() {
  return _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) != _PyEval_EvalFrameDefault;
}

// These are in wrappers.cpp. The result is null if the call must take the slow path.
Ref launch_with_heuristics(Route* route, PyObject* grid, Arguments arguments);
Ref launch_tuned(Route* route, PyObject* grid, Arguments arguments, bool is_inside_run);

}  // namespace jitkit::python
