#include "cubin.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "world.h"

namespace standin {
namespace {

// Record kinds in .nv.info sections; `cuobjdump -elf` prints them with the prefix EIATTR_.
enum InfoKind : uint8_t {
  kMaxThreads = 0x05,
  kRequiredThreads = 0x10,
  kFrameSize = 0x11,
  kParameterInfo = 0x17,
  kRegisterCount = 0x2f,
  kApiVersion = 0x37,
  kBlocksPerCluster = 0x3d,
  kExplicitCluster = 0x3e,
  kLargeParameterInfo = 0x45,
};
constexpr uint8_t kAcceleratorTarget = 0x09;  // A record kind in .nv.compat.
constexpr uint8_t kEntryPoint = 0x10;         // A bit of st_other.

template <class T>
T read_at(const char* bytes, size_t index = 0) {
  T value;
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;
}

class Elf {
 public:
  explicit Elf(const char* image) : image_(image), header(read_at<Elf64_Ehdr>(image)) {}

  Elf64_Shdr section(size_t index) const {
    return read_at<Elf64_Shdr>(image_ + header.e_shoff, index);
  }

  // An empty section if there is none of that name.
  Elf64_Shdr section(const std::string& name) const {
    for (size_t i = 0; i < header.e_shnum; ++i) {
      if (name == data(section(header.e_shstrndx)) + section(i).sh_name) return section(i);
    }
    return {};
  }

  const char* data(const Elf64_Shdr& section) const { return image_ + section.sh_offset; }

  size_t size() const {
    return std::max(header.e_shoff + header.e_shnum * header.e_shentsize,
                    header.e_phoff + header.e_phnum * header.e_phentsize);
  }

  // A record is a format byte, a kind byte, and two bytes that hold the value or, in format 4,
  // the length of the value that follows.
  template <class Visit>
  void each_record(const std::string& section_name, Visit visit) const {
    Elf64_Shdr records = section(section_name);
    for (const char *at = data(records), *end = at + records.sh_size; at < end;) {
      bool sized = at[0] == 4;
      visit(static_cast<uint8_t>(at[1]), at + (sized ? 4 : 2));
      at += 4 + (sized ? read_at<uint16_t>(at, 1) : 0);
    }
  }

 private:
  const char* image_;

 public:
  const Elf64_Ehdr header;
};

void read_architecture(const Elf& elf, Cubin& cubin) {
  if (elf.header.e_ident[EI_ABIVERSION] < 8) {
    cubin.architecture = elf.header.e_flags & 0xff;
    cubin.exact_architecture = elf.header.e_flags & 0x800;
    return;
  }
  cubin.architecture = elf.header.e_flags >> 8 & 0xff;
  elf.each_record(".nv.compat", [&](uint8_t kind, const char* value) {
    if (kind == kAcceleratorTarget) cubin.exact_architecture = *value;
  });
}

void read_kernel(const Elf& elf, const std::string& name, uint32_t symbol_index, Cubin& cubin) {
  KernelInfo& kernel = cubin.kernels[name];
  elf.each_record(".nv.info." + name, [&](uint8_t kind, const char* value) {
    if (kind == kParameterInfo || kind == kLargeParameterInfo) {
      size_t ordinal = read_at<uint16_t>(value, 2);
      uint32_t packed = read_at<uint32_t>(value, 2);
      kernel.parameters.resize(std::max(kernel.parameters.size(), ordinal + 1));
      kernel.parameters[ordinal] = {read_at<uint16_t>(value, 3),
                                    kind == kParameterInfo ? packed >> 18 : packed & 0xffff};
    }
    if (kind == kMaxThreads) kernel.launch_bounds = read_at<Dim3>(value);
    if (kind == kRequiredThreads) kernel.required_block = read_at<Dim3>(value);
    if (kind == kBlocksPerCluster) kernel.required_cluster = read_at<Dim3>(value);
    if (kind == kExplicitCluster) kernel.needs_cluster = true;
    if (kind == kApiVersion) cubin.toolkit_major = read_at<int>(value) / 10;
  });
  elf.each_record(".nv.info", [&](uint8_t kind, const char* value) {
    if (kind != kRegisterCount && kind != kFrameSize) return;
    if (read_at<uint32_t>(value) != symbol_index) return;
    (kind == kRegisterCount ? kernel.registers : kernel.local_bytes) = read_at<int>(value, 1);
  });
  // From sm_90 on, the section also counts the part that the system reserves.
  int reserved = cubin.architecture >= 90 ? kReservedShared : 0;
  int shared = static_cast<int>(elf.section(".nv.shared." + name).sh_size);
  kernel.static_shared = std::max(shared - reserved, 0);
}

void read_variable(const Elf& elf, const std::string& name, const Elf64_Sym& symbol, Cubin& cubin) {
  Elf64_Shdr home = elf.section(symbol.st_shndx);
  auto lies_in = [&](const char* section) { return elf.section(section).sh_name == home.sh_name; };
  bool constant = lies_in(".nv.constant3");
  if (constant || lies_in(".nv.global.init")) {
    cubin.variables[name] = {{elf.data(home) + symbol.st_value, symbol.st_size}, constant};
  } else if (lies_in(".nv.global")) {
    cubin.variables[name] = {std::string(symbol.st_size, '\0'), false};
  }
}

}  // namespace

Cubin read_cubin(const void* image) {
  auto bytes = static_cast<const char*>(image);
  require(std::strncmp(bytes, ELFMAG, SELFMAG) == 0 && Elf(bytes).header.e_machine == EM_CUDA,
          CUDA_ERROR_INVALID_IMAGE, "the image is not a cubin");
  Elf elf(bytes);
  Cubin cubin;
  cubin.image.assign(bytes, elf.size());
  read_architecture(elf, cubin);
  Elf64_Shdr symbols = elf.section(".symtab");
  for (uint32_t i = 0; i < symbols.sh_size / sizeof(Elf64_Sym); ++i) {
    auto symbol = read_at<Elf64_Sym>(elf.data(symbols), i);
    if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= elf.header.e_shnum) continue;
    std::string name = elf.data(elf.section(symbols.sh_link)) + symbol.st_name;
    int type = ELF64_ST_TYPE(symbol.st_info);
    if (type == STT_FUNC && symbol.st_other & kEntryPoint) read_kernel(elf, name, i, cubin);
    if (type == STT_OBJECT) read_variable(elf, name, symbol, cubin);
  }
  return cubin;
}

}  // namespace standin
