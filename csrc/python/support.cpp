#include "python/support.h"

#include "python/kernel_fault.h"

namespace jitkit::python {

static const char* class_name(Fault fault) {
  if (fault == Fault::launch) return "LaunchError";
  if (fault == Fault::sanitizer) return "SanitizerError";
  const bool is_unsupported = fault == Fault::unsupported || fault == Fault::newer_code ||
                              fault == Fault::no_code_for_device;
  return is_unsupported ? "UnsupportedError" : "ArgumentError";
}

void translate_errors() {
  nb::set_leak_warnings(false);  // Kernels in a program's globals outlive the interpreter.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Raised&) {
    } catch (const Error& error) {
      set_error(error);
    }
  });
}

// The texts may hold what a kernel printed, which need not be UTF-8.
Ref exception_for(const Error& error) {
  const auto decoded = [](std::string_view text) {
    return Ref::own(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
  };
  const auto* fault = dynamic_cast<const KernelFault*>(&error);
  const bool is_assertion = fault && fault->kind == "assertion";
  const Ref type = attribute(JITKIT_CALLBACK("errors"),
                             is_assertion ? "FailedAssertion" : class_name(error.fault));
  Ref exception = Ref::own(PyObject_CallOneArg(type, decoded(error.what())));
  const auto set_field = [&](const char* name, const std::string& value) {
    if (!value.empty() && PyObject_SetAttrString(exception, name, decoded(value))) throw Raised();
  };
  set_field("driver_error", error.driver_error);
  if (error.is_assertion && PyObject_SetAttrString(exception, "is_assertion", Py_True))
    throw Raised();
  if (!fault) return exception;
  set_field("kind", fault->kind);
  set_field("place", fault->place);
  set_field("other_place", fault->other_place);
  return exception;
}

void set_error(const Error& error) {
  if (PyErr_CheckSignals()) return;  // Ctrl-C may be what stopped the launch.
  Py_XDECREF(guarded([&] {
    const Ref exception = exception_for(error);
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.get())), exception);
    return none();
  }));
}

}  // namespace jitkit::python
