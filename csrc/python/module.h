// The parts of jitkit._native. Calls that a warm launch never makes are bound with nanobind.
#pragma once

#include "python/support.h"
// Python.h must come first.
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/constants.h"

namespace jitkit::python {

// Python's handle of a loaded function, which is unloaded with its last handle or variant.
struct LoadedFunction {
  std::shared_ptr<Function> function;
};

inline Device device_from(std::pair<int32_t, int32_t> pair) { return {pair.first, pair.second}; }

Needs read_needs(nb::handle artifact);

uintptr_t lend_launcher();  // It is the address of a LentLauncher.

void bind_bundles(nb::module_& module);
void bind_drivers(nb::module_& module);
void bind_variants(nb::module_& module);

extern PyMethodDef helper_functions[];  // These are in helpers.cpp.
extern PyTypeObject route_type, run_method_type;

}  // namespace jitkit::python
