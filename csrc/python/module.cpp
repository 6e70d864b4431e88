// jitkit._native, which jitkit/_native.pyi describes.
#include "python/module.h"

#include <set>

#include "python/dicts.h"
#include "python/dispatch_modes.h"
#include "python/profiler.h"
#include "python/provider.h"
#include "python/shadowing.h"
#include "python/simulated.h"

namespace jitkit::python {
namespace {

void describe_device_type(int type, const std::string& name, bool on_host, bool needs_layouts,
                          uint16_t mode) {
  if (type <= 0 || uint32_t(type) >= Device::kTypes) {
    fail(Fault::argument, type, " is not one of DLPack's device types.");
  }
  static std::set<std::string> names;
  device_types[type] = {names.insert(name).first->c_str(), on_host, needs_layouts, mode};
}

nb::tuple take_last_launch() {
  const auto [device, stream] = std::exchange(last_launch, {});
  return nb::make_tuple(nb::make_tuple(device.type, device.index), uintptr_t(stream));
}

nb::bytes environment() {
  std::string all;
  all.reserve(1 << 13);
  for (char** each = environ; each && *each; ++each) all.append(*each).push_back('\0');
  return nb::bytes(all.data(), all.size());
}

nb::tuple inspect(nb::handle value, nb::str name) {
  const LoneValue lone(value.ptr(), name.ptr());
  const Argument& argument = lone.argument();
  const Layout& layout = lone.layout();
  return nb::make_tuple(int(argument.kind), argument.dtype.id(),
                        nb::make_tuple(argument.device.type, argument.device.index),
                        argument.integer, layout.item_size, nb::tuple(nb::cast(layout.shape)),
                        nb::tuple(nb::cast(layout.strides)));
}

}  // namespace
}  // namespace jitkit::python

NB_MODULE(_native, module) {
  using namespace jitkit::python;
  translate_errors();
  DictEntries::check_layout();
  if (PyModule_AddFunctions(module.ptr(), helper_functions)) throw nb::python_error();
  for (PyTypeObject* type : {&provider_type, &launchable_type, &plan_type, &forwarder_type,
                             &route_type, &run_method_type}) {
    if (PyModule_AddType(module.ptr(), type)) throw nb::python_error();
  }
  bind_variants(module);
  bind_bundles(module);
  bind_drivers(module);
  simulated::bind(module);
  module.def("describe_device_type", describe_device_type);
  module.def("take_last_launch", take_last_launch);
  module.def("lend_launcher", lend_launcher);
  module.def("environment", environment);
  module.def("shadow", shadow);
  module.def("watch_profiler", ProfilerRange::watch);
  module.def("watch_dispatch_keys", DispatchModes::watch);
  module.def("demangle", jitkit::demangle);
  module.def("inspect", inspect, nb::arg().none(), nb::arg());
}
