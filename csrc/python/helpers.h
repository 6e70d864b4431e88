// The helpers for grid functions. They are native so that a warm launch runs none of our Python.
#pragma once

#include "python/support.h"

namespace jitkit::python {

extern PyMethodDef helper_functions[];

}  // namespace jitkit::python
