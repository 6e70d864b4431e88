// Python's bindings of the drivers, and the launches of devices that plugins add.
#include "python/module.h"
// Python.h must come first.
#include <nanobind/stl/unique_ptr.h>

#include "drivers/cpu/cpu.h"
#include "drivers/cuda/driver.h"
#include "drivers/gpu/queue.h"

namespace jitkit::python {
namespace {

nb::tuple to_tuple(Dim3 size) { return nb::make_tuple(size.x, size.y, size.z); }

cpu::PtxNeeds read_ptx_needs(nb::handle needs) {
  const auto dims = nb::cast<std::vector<uint32_t>>(needs.attr("cluster_dims"));
  return {nb::cast<uint64_t>(needs.attr("global_scratch")),
          dims.empty() ? std::optional<Dim3>() : Dim3{dims[0], dims[1], dims[2]},
          nb::cast<uint32_t>(needs.attr("most_cluster"))};
}

// A thread that Python does not know must not wait for the GIL, whose holder may be waiting for it.
CpuEntry ask_for_full_build(nb::handle build) {
  if (!Py_IsInitialized() || !PyGILState_GetThisThreadState()) return nullptr;
  std::optional<nb::gil_scoped_acquire> held;
  try {
    held.emplace();
    PyObject* const entry = PyObject_CallNoArgs(build.ptr());
    if (!entry) throw nb::python_error();
    return CpuEntry(nb::cast<uintptr_t>(nb::steal(entry)));
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();  // As in WithoutGil, a daemon thread sleeps if Python has begun to exit.
  }
}

cpu::Promotion read_promotion(nb::handle promotion) {
  if (promotion.is_none()) return {};
  return {[build = nb::object(promotion.attr("build"))] { return ask_for_full_build(build); },
          1e9 * nb::cast<double>(promotion.attr("patience")),
          1e9 * nb::cast<double>(promotion.attr("cost")),
          nb::cast<bool>(promotion.attr("has_atomics"))};
}

// Passes each launch to a Python callable. Only Python objects own such a function, so its last
// owner holds the GIL.
struct PluginFunction final : Function {
  PluginFunction(nb::object launcher, Needs needs)
      : Function(std::move(needs)), launcher(std::move(launcher)) {}

  void launch(const Launch& launch) override {
    const nb::gil_scoped_acquire held;
    nb::list params;
    if (launch.tensor_maps) {
      for (const uint32_t offset : *launch.tensor_maps) {
        std::memset(launch.params + offset, 0, kMapBytes);
      }
    }
    for (const Slot& slot : *launch.slots) {
      params.append(nb::bytes(launch.params + slot.offset, slot.size));
    }
    nb::dict constants;
    for (const Constant& each : needs.constants) {
      constants[each.linkage.c_str()] = nb::bytes(launch.constants + each.offset, each.size);
    }
    const nb::object cluster = launch.cluster.x ? to_tuple(launch.cluster) : nb::object(nb::none());
    const nb::object stream = launch.stream ? nb::cast(uintptr_t(launch.stream)) : nb::none();
    launcher(to_tuple(launch.grid), to_tuple(launch.block), cluster, launch.shared,
             launch.cooperative, stream, nb::tuple(params), constants);
  }

  const nb::object launcher;
};

}  // namespace

void bind_drivers(nb::module_& module) {
  const nb::call_guard<WithoutGil> unlocked;
  nb::class_<Queue>(module, "Queue")
      .def("allocate", &Queue::allocate, unlocked)
      .def("copy", &Queue::copy, unlocked)
      .def("wait", &Queue::wait, unlocked)
      .def("is_capturing", &Queue::is_capturing)
      .def("close", [](std::unique_ptr<Queue> queue) { queue.reset(); }, unlocked);
  nb::class_<gpu::GpuQueue, Queue>(module, "GpuQueue")
      .def("clear", &gpu::GpuQueue::clear)
      .def("start_timer", &gpu::GpuQueue::start_timer)
      .def("stop_timer", &gpu::GpuQueue::stop_timer, unlocked);
  nb::class_<Driver::Description>(module, "Description")
      .def_ro("name", &Driver::Description::name)
      .def_ro("architecture", &Driver::Description::architecture)
      .def_ro("flush_size", &Driver::Description::flush_size);
  nb::class_<Driver>(module, "Driver")
      .def("device_count", &Driver::device_count)
      .def("current_device", &Driver::current_device)
      .def("describe", &Driver::describe)
      .def("synchronize", &Driver::synchronize, unlocked)
      .def(
          "open_queue",
          [](Driver& driver, int index, uintptr_t stream) {
            return driver.open_queue(index, reinterpret_cast<void*>(stream));
          },
          unlocked)
      .def("load", [](Driver& driver, int index, nb::handle artifact) {
        const auto binary = nb::cast<nb::bytes>(artifact.attr("binary"));
        const Code code = copy_code({binary.c_str(), binary.size()});
        const Needs needs = read_needs(artifact);
        const WithoutGil released;  // Loading can wait for running kernels.
        return LoadedFunction{driver.load(index, code, needs)};
      });
  module.def("driver_for", driver_for, nb::rv_policy::reference);
  module.attr("CUDA_LIBRARY") = cuda::kLibrary;
  module.def("cuda_driver_version", cuda::driver_version);
  module.def("cuda_device_of",
             [](uintptr_t address) { return cuda::device_of(reinterpret_cast<void*>(address)); });
  module.def("plugin_load", [](nb::object launcher, nb::handle artifact) {
    return LoadedFunction{std::make_shared<PluginFunction>(launcher, read_needs(artifact))};
  });
  module.def(
      "cpu_load",
      [](uintptr_t entry, nb::object linked, nb::handle artifact, uint32_t shared_limit,
         uintptr_t supervisor, nb::handle promotion) {
        // Only Python objects own such a function, so its last owner holds the GIL.
        const Code code(std::make_shared<nb::object>(linked), reinterpret_cast<void*>(entry));
        Needs needs = read_needs(artifact);
        needs.shared_limit = shared_limit;
        return LoadedFunction{cpu::load(code, std::move(needs),
                                        read_ptx_needs(artifact.attr("needs")),
                                        CpuEntry(supervisor), read_promotion(promotion))};
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("cpu_want_full_builds", [](int change) { cpu::wanting_full_builds += change; });
  module.def("cpu_helpers", cpu::helpers);
}

}  // namespace jitkit::python
