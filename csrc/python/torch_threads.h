// torch's OpenMP threads spin for milliseconds after each operator. Workers of our own would have
// to fight them for the cores, so launches run on torch's instead.
#pragma once

namespace jitkit::python {

// Call it once torch is imported. It does nothing where sharing would not be safe.
void share_torch_threads();

}  // namespace jitkit::python
