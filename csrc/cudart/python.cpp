#include "python/module.h"
// Python.h must come first.
#include "cudart/escaping.h"
#include "cudart/python.h"

namespace jitkit::cudart::python {
namespace {

namespace nb = nanobind;
using jitkit::python::guarded, jitkit::python::none;

// An exception that Python raised. Unlike nanobind's, it can be read and dropped without the GIL.
struct Raised : std::runtime_error {
  explicit Raised(nb::python_error& error)
      : runtime_error(nb::str(error.value()).c_str()), value(error.value().inc_ref()) {}
  nb::handle value;  // The reference passes to whoever sets it as the exception.
};

// While the runtime calls Python, host code is still running beneath it.
thread_local int depth = 0;
thread_local std::vector<std::exception_ptr (*)()> delayed;

template <class Ask>
auto ask(Ask question) {
  require(is_alive(), kCudartUnloading);
  const nb::gil_scoped_acquire held;
  struct Inside {
    Inside() { ++depth; }
    ~Inside() {
      if (--depth) return;
      for (const auto take : std::exchange(delayed, {})) raise_soon(take);
    }
  } inside;
  try {
    return question(nb::module_::import_("jitkit.cpp_extension.runtime.services"));
  } catch (nb::python_error& error) {
    throw Raised(error);
  }
}

nb::object source_of(const Kernel& kernel) {
  return nb::handle(static_cast<PyObject*>(kernel.library.source)).attr("kernel")(kernel.index);
}

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

nb::tuple to_tuple(Device device) { return nb::make_tuple(device.type, device.index); }

// Adds the kernel's name and the user's own lines to the exception that is set.
void explain(const KernelError& error) {
  nb::python_error raised;
  Py_XDECREF(guarded([&] {
    nb::handle(static_cast<PyObject*>(error.plan.source)).attr("explain")(raised.value());
    return none();
  }));
  raised.restore();
}

}  // namespace

Plan& make_plan(Kernel& kernel, Device device, uint16_t mode, const Dim3* block) {
  return *ask([&](nb::handle) {
    const nb::object owner = source_of(kernel);
    const nb::object shape =
        block ? nb::object(nb::make_tuple(block->x, block->y, block->z)) : nb::none();
    nb::object source = owner.attr("plan")(to_tuple(device), mode, shape);
    if (kernel.name.empty()) kernel.name = field<std::string>(owner, "name");
    auto plan = std::make_unique<Plan>();
    plan->variant = field<const Variant*>(source, "variant");
    plan->static_shared = field<uint32_t>(source, "static_shared");
    plan->most_threads = field<uint32_t>(source, "most_threads");
    plan->launch_bounds = field<uint32_t>(source, "launch_bounds");
    plan->is_checked = field<bool>(source, "is_checked");
    for (const size_t index : field<std::vector<size_t>>(source, "variables")) {
      Variable* variable = plan->declarations.emplace_back(kernel.library.variables.at(index));
      plan->variables.push_back({nullptr, variable->space != Space::constant});
    }
    if (plan->variant) plan->origins = origins_of(plan->variant->slots());
    plan->source = source.release().ptr();
    return plan.release();
  });
}

Resources find_resources(Kernel& kernel, Device device, uint16_t mode) {
  return ask([&](nb::handle) {
    const nb::object used = source_of(kernel).attr("resources")(to_tuple(device), mode);
    const auto number = [&](const char* name) { return field<uint32_t>(used, name); };
    return Resources{number("static_shared"), number("constant"),     number("local"),
                     number("registers"),     number("most_threads"), number("capability")};
  });
}

int find_occupancy(Kernel& kernel, Device device, uint16_t mode, uint32_t threads, size_t shared) {
  return ask([&](nb::handle) {
    return nb::cast<int>(
        source_of(kernel).attr("occupancy")(to_tuple(device), mode, threads, shared));
  });
}

Description describe_devices(int32_t type, uint16_t mode) {
  return ask([&](nb::handle services) {
    const nb::object found = services.attr("describe_devices")(type, mode);
    return Description{field<std::string>(found, "name"), field<int>(found, "devices"),
                       field<std::map<int, int64_t>>(found, "attributes")};
  });
}

const sim::RuntimeHooks* find_torch_hooks() {
  return ask([](nb::handle services) {
    return reinterpret_cast<sim::RuntimeHooks*>(
        nb::cast<uintptr_t>(services.attr("torch_hooks")()));
  });
}

std::optional<heap::Block> find_cpu_tensor(const void* address) {
  if (!PyGILState_Check())
    return std::nullopt;  // The thread that has the GIL may wait for this one.
  return ask([&](nb::handle services) -> std::optional<heap::Block> {
    const nb::object found = services.attr("find_cpu_storage")(uintptr_t(address));
    if (found.is_none()) return std::nullopt;
    const auto [start, size] = nb::cast<std::pair<uintptr_t, size_t>>(found);
    return heap::Block{start, size, heap::Memory::registered, 0, false};
  });
}

void note_host_times() {
  static std::atomic<bool> is_noted = false;
  if (is_noted.exchange(true)) return;
  ask([](nb::handle services) { services.attr("note_host_times")(); });
}

void keep_in_graph(int64_t graph, std::function<void()> replay) {
  ask([&](nb::handle) {
    nb::handle{*launcher->keep_launch}(graph, nb::cpp_function([replay] {
                                         try {
                                           replay();
                                         } catch (const std::exception&) {
                                           set_exception(std::current_exception());
                                           throw nb::python_error();
                                         }
                                       }));
  });
}

void run_on_host(Launch& launch, const std::function<void()>& run) {
  static std::atomic<unsigned> most_threads = 0;  // Only a thread with the GIL can ask torch.
  if (is_alive() && PyGILState_Check()) {
    try {
      launcher->fit_to_process(launch);
    } catch (const jitkit::python::Raised&) {
      nb::python_error error;
      throw Raised(error);
    }
    if (launch.most_threads) most_threads = launch.most_threads;
  }
  launch.most_threads = most_threads;
  const GilReleased released;
  run();
}

GilReleased::GilReleased()
    : state_(is_alive() && PyGILState_Check() ? PyEval_SaveThread() : nullptr) {}

// As in WithoutGil, a daemon thread sleeps if Python has begun to exit.
GilReleased::~GilReleased() {
  try {
    if (state_) PyEval_RestoreThread(static_cast<PyThreadState*>(state_));
  } catch (...) {
    for (;;) pause();
  }
}

bool is_alive() { return Py_IsInitialized(); }
bool is_its_thread() { return is_alive() && PyGILState_GetThisThreadState(); }

bool set_exception(const std::exception_ptr& error) {
  PyObject* warned = guarded([&] {
    try {
      std::rethrow_exception(error);
    } catch (const Refusal& refusal) {
      const auto name = reinterpret_cast<const char* (*)(int)>(real_function("cudaGetErrorName"));
      source_of(refusal.kernel)
          .attr("refused")(name(refusal.status), refusal.what(), refusal.is_checked);
      return none();
    } catch (const KernelError& failure) {
      jitkit::python::set_error(failure);
      explain(failure);
    } catch (const Raised& raised) {
      PyErr_SetObject(raised.value.type().ptr(), raised.value.ptr());
      raised.value.dec_ref();
    } catch (const pybind11::builtin_exception& nested) {  // A host function made a call.
      nested.set_error();
    }
    throw jitkit::python::Raised();
  });
  Py_XDECREF(warned);
  return !warned;
}

bool replace_exception(const std::exception_ptr& error) {
  if (!is_alive() || !PyGILState_Check() || !PyErr_Occurred()) return false;
  PyErr_Clear();
  return set_exception(error);
}

void raise_soon(std::exception_ptr (*take)()) {
  const auto raise = [](void* function) {
    const auto take = reinterpret_cast<std::exception_ptr (*)()>(function);
    if (depth) {
      delayed.push_back(take);
      return 0;
    }
    const std::exception_ptr error = take();
    return error && set_exception(error) ? -1 : 0;
  };
  if (is_alive()) Py_AddPendingCall(raise, reinterpret_cast<void*>(take));
}

bool print(const std::exception_ptr& error) {
  std::fflush(nullptr);
  return ask([&](nb::handle services) {
    if (!set_exception(error)) return false;
    const nb::python_error raised;
    services.attr("print_error")(raised.value());
    return true;
  });
}

}  // namespace jitkit::cudart::python
