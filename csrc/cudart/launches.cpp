#include "cudart/launches.h"

#include "cudart/calls.h"
#include "cudart/placement.h"
#include "cudart/python.h"
#include "cudart/refusals.h"

namespace jitkit::cudart {
namespace {

constexpr int kEvent = 7, kCompletion = 12;  // These are attributes of a launch.
constexpr uint32_t kPortableCluster = 8, kLargestCluster = 16;

const std::vector<void*>& no_streams = *new std::vector<void*>;

// An argument may itself launch a kernel, between a configuration and its own launch.
thread_local std::vector<LaunchConfig> configurations;

void check_sizes(const Dim3& grid, const Dim3& block) {
  if (block.x > 1024 || block.y > 1024 || block.z > 64 || block.volume() - 1 >= 1024) {
    refuse(kInvalidConfiguration, "the block ", block, " has ", block.volume(), " threads, but a ",
           "block holds 1 to 1024, with at most 64 along z");
  }
  if (!grid.volume()) refuse(kInvalidConfiguration, "the grid ", grid, " is empty");
  if (grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
    refuse(kInvalidConfiguration, "the grid ", grid, " is over the limit of (2147483647, 65535, ",
           "65535) blocks");
  }
}

Launch read_config(const LaunchConfig& config) {
  check_sizes(config.grid, config.block);
  Launch launch{};
  launch.grid = config.grid;
  launch.block = config.block;
  launch.shared = std::min<size_t>(config.shared, UINT32_MAX);
  launch.stream = config.stream;
  launch.other_streams = &no_streams;
  for (unsigned i = 0; i < config.attribute_count; ++i) {  // The others affect only a GPU's speed.
    const auto& [id, value] = config.attributes[i];
    if (id == cuda::kCooperative) launch.cooperative = value[0];
    if (id == cuda::kDependentLaunch) launch.dependent = value[0];
    if (id == cuda::kClusterDimension) launch.cluster = {value[0], value[1], value[2]};
    if (id == kEvent || id == kCompletion || id == kCompletion + 1) {
      fail(Fault::unsupported, "a launch's attribute ", id, ", for an event or a graph's node, ",
           "needs nvcc's build.");
    }
  }
  return launch;
}

const Plan& find_plan(Kernel& kernel, Device device, const Dim3& block) {
  // The CPU stands in for the current device, whose variables it uses.
  const uint64_t key =
      with_mode(device) | (device.type == Device::cpu ? current_device().index : 0);
  const bool per_block = launcher->device_types[device.type].on_host;
  const uint32_t shape = per_block ? block.x | block.y << 11 | block.z << 22 : 0;
  for (const Plan* plan = kernel.plans; plan; plan = plan->next) {
    if (plan->device_and_mode == key && plan->block == shape) return *plan;
  }
  if (!per_block) has_loaded_on_gpu = true;
  Plan& plan = python::make_plan(kernel, device, key >> 48, per_block ? &block : nullptr);
  for (size_t i = 0; i < plan.variables.size(); ++i) {
    plan.variables[i].address = storage_of(*plan.declarations[i], current_device().index);
  }
  plan.device_and_mode = key;
  plan.block = shape;
  plan.next = kernel.plans;
  while (!kernel.plans.compare_exchange_weak(plan.next, &plan)) {
  }
  return plan;
}

[[gnu::cold]] void check_cluster(const Kernel& kernel, int index, Launch& launch) {
  const Dim3 &grid = launch.grid, &cluster = launch.cluster;
  const uint32_t most =
      kernel.settings[index].non_portable_cluster ? kLargestCluster : kPortableCluster;
  if (!cluster.volume() || grid.x % cluster.x || grid.y % cluster.y || grid.z % cluster.z) {
    refuse(kInvalidClusterSize, "the grid ", grid, " is not a multiple of the cluster ", cluster);
  }
  if (cluster.volume() > most) {
    refuse(kInvalidClusterSize, "the cluster ", cluster, " has over ", most, " blocks");
  }
  if (cluster.volume() == 1 && !attribute_of(index, kClusterLaunch)) launch.cluster = {};
}

void check_fit(Kernel& kernel, const Plan& plan, Device device, Launch& launch) {
  const uint64_t threads = launch.block.volume();
  if (plan.launch_bounds && threads > plan.launch_bounds) {
    refuse(kInvalidValue, "the block has ", threads,
           " threads, but the kernel's __launch_bounds__ ", "allow ", plan.launch_bounds);
  }
  if (threads > plan.most_threads) {
    refuse(kLaunchOutOfResources, "the block has ", threads, " threads, but the GPU's registers ",
           "hold only ", plan.most_threads, " of this kernel's");
  }
  const int64_t most = max_dynamic_shared(kernel, device.index, plan.static_shared);
  if (launch.shared > most) {
    refuse(kInvalidValue, "it asks for ", launch.shared,
           " bytes of dynamic shared memory, but may ", "have ", most,
           " unless cudaFuncSetAttribute raises ", "cudaFuncAttributeMaxDynamicSharedMemorySize");
  }
  if (launch.cluster.x | launch.cluster.y | launch.cluster.z) {
    check_cluster(kernel, device.index, launch);
  }
  if (!launch.cooperative) return;
  const uint64_t resident = attribute_of(device.index, kMultiProcessorCount) *
                            blocks_per_multiprocessor(kernel, device, threads, launch.shared);
  if (launch.grid.volume() > resident) {
    refuse(kCooperativeLaunchTooLarge, "its cooperative grid has ", launch.grid.volume(),
           " blocks, but the GPU holds ", resident, " at once");
  }
}

void run(Kernel& kernel, const Plan& plan, Device device, Launch& launch) {
  try {
    launch.variables = plan.variables.empty() ? nullptr : plan.variables.data();
    if (launch.variables && machine().is_real) {
      return launch_with_variables(kernel, plan, device, launch);
    }
    launcher->run(*plan.variant, launch);
  } catch (const Error& error) {
    if (error.driver_code) throw Failure{error.driver_code, error.what()};
    if (error.fault != Fault::launch || !is_program() || machine().is_real) {
      throw KernelError(error, kernel, plan);
    }
    note_failed_kernel(KernelError(error, kernel, plan));
  }
}

Argument record_at(const void* address) {
  Argument argument{};
  argument.kind = Kind::record;
  argument.address = address;
  return argument;
}

// Under the sanitizer each pointer is an argument of its own, which has its allocation's layout.
void run_on_host(Kernel& kernel, const Plan& plan, Device device, Launch launch, const char* bytes,
                 std::vector<Operand>& operands) {
  std::vector<Argument> arguments(plan.origins.size() + 1);
  std::vector<Layout> layouts(plan.is_checked ? arguments.size() : 0);
  std::vector<sim::Reaches> reaches(layouts.size());
  auto operand = operands.begin();
  for (const auto& [slot, offset] : plan.origins) {
    if (!slot) continue;
    Argument& argument = arguments[slot->argument] = record_at(bytes + offset);
    if (slot->encoding != Encoding::pointer) continue;
    std::memcpy(&argument.address, bytes + offset, sizeof argument.address);
    argument.kind = argument.address ? Kind::tensor : Kind::none;
    argument.contiguous = true;
    if (plan.is_checked && argument.address) {
      layouts[slot->argument] = bounds_of(argument.address, device, *operand);
    }
    ++operand;
  }
  launch.arguments = arguments.data();
  launch.layouts = plan.is_checked ? layouts.data() : nullptr;
  launch.reaches = plan.is_checked ? reaches.data() : nullptr;
  python::run_on_host(launch, [&] { run(kernel, plan, device, launch); });
  operand = operands.begin();
  for (size_t i = 0; plan.is_checked && i < plan.origins.size(); ++i) {
    const Slot* slot = plan.origins[i].slot;
    if (slot && slot->encoding == Encoding::pointer) operand++->reaches = reaches[i];
  }
}

// The work has a copy of the parameters, since a graph runs it later.
Work work_for(Kernel& kernel, const Plan& plan, Device device, const Launch& launch,
              void** arguments) {
  const std::vector<Slot>& slots = plan.variant->slots();
  std::vector<char> bytes(slots.empty() ? 0 : slots.back().offset + slots.back().size);
  for (size_t i = 0; i < slots.size(); ++i) {
    std::memcpy(&bytes[slots[i].offset], arguments[i], slots[i].size);
  }
  Work work{kernel.name.c_str(), {}, nullptr};
  for (const auto& [slot, offset] : plan.origins) {
    if (!slot || slot->encoding != Encoding::pointer) continue;
    Operand& operand =
        work.operands.emplace_back(Operand{slot->name.c_str(), 0, {1, 1}, {0, 1}, {}});
    std::memcpy(&operand.start, &bytes[offset], sizeof operand.start);
  }
  work.run = [&, device, launch, bytes = std::move(bytes)](std::vector<Operand>& operands) {
    run_on_host(kernel, plan, device, launch, bytes.data(), operands);
  };
  work.raise = [&](const Error& error) { throw KernelError(error, kernel, plan); };
  return work;
}

void launch(Kernel& kernel, const LaunchConfig& config, void** addresses) {
  Launch launch = read_config(config);
  require(addresses || kernel.parameters.empty(), kInvalidValue);
  const Device device = place(kernel, addresses);
  const Plan& plan = find_plan(kernel, device, launch.block);
  check_fit(kernel, plan, device, launch);
  if (plan.block) {
    Work work = work_for(kernel, plan, device, launch, addresses);
    if (device.type != machine().type) return work.run(work.operands);
    if (streams::device_of(launch.stream) != device.index) {
      refuse(kInvalidResourceHandle, "its stream is not of the current device");
    }
    return streams::submit(launch.stream, std::move(work));
  }
  if (has_lost_modules) {
    fail(Fault::unsupported, "cudaDeviceReset has destroyed the kernels that jitkit loaded on the ",
         "GPU. Call it only before the first launch, or after the last.");
  }
  Argument arguments[kMaxArguments];
  for (size_t i = 0; i < kernel.parameters.size(); ++i) arguments[i] = record_at(addresses[i]);
  launch.arguments = arguments;
  run(kernel, plan, device, launch);
}

// Nothing tells whether a status that was returned has been read, so that refusal only warns.
void launch_or_refuse(Kernel& kernel, const LaunchConfig* config, void** arguments,
                      bool returns_status) {
  throw_postponed();
  try {
    if (!config) refuse(kMissingConfiguration, "it was called without <<<grid, block>>>");
    launch(kernel, *config, arguments);
  } catch (const Failure& failure) {
    const bool may_be_fault = !returns_status && !machine().is_real;
    refusals::add(
        kernel, failure,
        may_be_fault && launcher->device_types[place(kernel, arguments).type].needs_layouts);
    throw;
  }
}

int launch_stub(const void* stub, const LaunchConfig* config, void** arguments) {
  return guarded([&] { launch_or_refuse(kernel_at(stub), config, arguments, true); });
}

}  // namespace

Work launch_work(Kernel& kernel, const LaunchConfig& config, void** arguments) {
  Launch launch = read_config(config);
  require(arguments || kernel.parameters.empty(), kInvalidValue);
  const Device device = place(kernel, arguments);
  const Plan& plan = find_plan(kernel, device, launch.block);
  check_fit(kernel, plan, device, launch);
  return work_for(kernel, plan, device, launch, arguments);
}

extern "C" [[gnu::visibility("default")]] void jitkit_push_configuration(const unsigned* sizes,
                                                                         size_t shared,
                                                                         void* stream) {
  configurations.push_back(
      {{sizes[0], sizes[1], sizes[2]}, {sizes[3], sizes[4], sizes[5]}, shared, stream, nullptr, 0});
}

extern "C" [[gnu::visibility("default")]] void jitkit_launch(Kernel* kernel, void** arguments) {
  std::vector<LaunchConfig>& pushed = configurations;
  const bool has_config = !pushed.empty();
  const LaunchConfig config = has_config ? pushed.back() : LaunchConfig{};
  if (has_config) pushed.pop_back();
  guarded([&] { launch_or_refuse(*kernel, has_config ? &config : nullptr, arguments, false); });
}

JITKIT_CALL(cudaLaunchKernel, const void* stub, Dim3 grid, Dim3 block, void** arguments,
            size_t shared, void* stream) {
  const LaunchConfig config{grid, block, shared, stream, nullptr, 0};
  return launch_stub(stub, &config, arguments);
}

JITKIT_CALL(cudaLaunchCooperativeKernel, const void* stub, Dim3 grid, Dim3 block, void** arguments,
            size_t shared, void* stream) {
  const LaunchAttribute cooperative{cuda::kCooperative, {1}};
  const LaunchConfig config{grid, block, shared, stream, &cooperative, 1};
  return launch_stub(stub, &config, arguments);
}

JITKIT_CALL(cudaLaunchKernelExC, const LaunchConfig* config, const void* stub, void** arguments) {
  return launch_stub(stub, config, arguments);
}

}  // namespace jitkit::cudart
