#include "drivers/cuda/module.h"

namespace jitkit::cuda {

static uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

Module::Module(Gpu& gpu, const Code& cubin, const Needs& needs)
    : gpu::Module(cuda::driver, cubin, needs),
      gpu_(gpu),
      needs_(needs),
      max_shared_(std::max<int>(0, kSharedWithoutOptIn - static_shared)) {
  for (const Constant& symbol : needs.constants) {
    size_t size;
    api.cuModuleGetGlobal_v2(&symbols_.emplace_back(), &size, handle.get(), symbol.linkage.c_str());
  }
}

void Module::upload(size_t index, const char* table, Handle stream) const {
  const Constant& symbol = needs_.constants[index];
  api.cuMemcpyHtoDAsync_v2(symbols_[index], table + symbol.offset, symbol.size, stream);
}

void Module::copy_variables(const Launch& launch, bool saves) const {
  for (size_t i = 0; i < symbols_.size(); ++i) {
    if (saves && !launch.variables[i].is_writable) continue;
    const auto own = symbols_[i], shared = Address(launch.variables[i].address);
    api.cuMemcpyAsync(saves ? shared : own, saves ? own : shared, needs_.constants[i].size,
                      launch.stream);
  }
}

// Opts in to more than the default resources, or says why the launch cannot fit.
[[gnu::cold]] void Module::raise_limits(const Launch& launch) {
  if (const uint64_t threads = launch.block.volume(); threads > max_threads) {
    // Registers are allocated in multiples of 8, and each of 4 register files holds whole warps.
    const int each = attribute(gpu::kRegisters);
    fail(Fault::launch, "the block needs ", round_up(threads, 4 * 32) * round_up(each, 8),
         " registers for its ", threads, " threads with ", each, " registers each, but the ",
         gpu_.name(), " has ", gpu_.attribute(kRegistersPerBlock), " and holds ", max_threads,
         " threads of this kernel. Use a smaller block or fewer warps, or cap the registers with ",
         "__launch_bounds__ in CUDA C or maxnreg in Triton.");
  }
  if (launch.shared > max_shared_) {
    const int64_t total = gpu_.attribute(kSharedOptIn), fixed = static_shared;
    const int64_t limit = std::max<int64_t>(total - fixed, 0);
    if (launch.shared > limit) {
      fail(Fault::launch, "the block needs ", fixed + launch.shared, " bytes of shared memory (",
           fixed, " static and ", launch.shared, " dynamic), but the ", gpu_.name(),
           " has room for ", total, ", which leaves ", limit,
           " dynamic. Use smaller tiles or fewer stages.");
    }
    api.cuFuncSetAttribute(function, kMaxDynamicShared, limit);
    max_shared_ = limit;
  }
  if (launch.cluster.volume() > max_cluster_) {
    api.cuFuncSetAttribute(function, kNonPortableCluster, 1);
    max_cluster_ = UINT32_MAX;  // From now on, the driver checks the size.
  }
}

void Module::launch(const Launch& launch) {
  const Dim3 grid = launch.grid, block = launch.block, cluster = launch.cluster;
  if (block.volume() > max_threads || launch.shared > max_shared_ ||
      cluster.volume() > max_cluster_) {
    raise_limits(launch);
  }
  LaunchAttribute attributes[4];
  unsigned count = 0;
  if (needs_.dependent_launch || launch.dependent) attributes[count++] = {kDependentLaunch, {1}};
  if (launch.cooperative) attributes[count++] = {kCooperative, {1}};
  if (cluster.x) attributes[count++] = {kClusterDimension, {cluster.x, cluster.y, cluster.z}};
  if (needs_.cluster) attributes[count++] = {kClusterScheduling, {kClusterSpread}};
  const LaunchConfig config{{grid.x, grid.y, grid.z},
                            {block.x, block.y, block.z},
                            launch.shared,
                            launch.stream,
                            attributes,
                            count};
  if (launch.variables) copy_variables(launch, false);
  api.cuLaunchKernelEx(&config, function, launch.param_addresses, nullptr);
  if (launch.variables) copy_variables(launch, true);
}

}  // namespace jitkit::cuda
