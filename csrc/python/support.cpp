#include "python/support.h"

namespace jitkit::python {

void set_error(const Error& error) {
  if (PyErr_CheckSignals()) return;  // Ctrl-C may be what stopped the launch
  constexpr const char* kNames[] = {"ArgumentError", "LaunchError", "UnsupportedError",
                                    "SanitizerError"};
  Py_XDECREF(guarded([&] {
    // A kernel's own text can be in the message.
    const std::string_view text = error.what();
    PyErr_SetObject(imported("jitkit.errors", kNames[int(error.fault)]),
                    Ref::own(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace")));
    return none();
  }));
}

}  // namespace jitkit::python
