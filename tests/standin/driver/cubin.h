// What the driver learns from a cubin, read from the ELF image alone.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace standin {

using Dim3 = std::array<uint32_t, 3>;
inline uint64_t volume(const Dim3& d) { return uint64_t{d[0]} * d[1] * d[2]; }

struct Parameter {
  uint32_t offset, size;
};

struct KernelInfo {
  std::vector<Parameter> parameters;
  int registers = 0;
  int local_bytes = 0;
  int static_shared = 0;
  Dim3 launch_bounds{};  // Each of these three is all zeros unless the kernel declares it.
  Dim3 required_block{};
  Dim3 required_cluster{};
  bool needs_cluster = false;
};

struct VariableInfo {
  std::string initial_bytes;
  bool constant;
};

struct Cubin {
  std::string image;
  int architecture = 0;             // 90 for sm_90.
  bool exact_architecture = false;  // sm_90a runs on sm_90 and nothing later.
  int toolkit_major = 0;
  std::map<std::string, KernelInfo> kernels;
  std::map<std::string, VariableInfo> variables;
};

Cubin read_cubin(const void* image);

}  // namespace standin
