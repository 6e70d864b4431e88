// Reads an AMD code object's own description of its kernels: an ELF note in MessagePack.
#pragma once

#include <elf.h>

#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

struct Node {
  uint64_t number = 0;
  std::string text;
  std::vector<Node> items;
  std::map<std::string, Node> fields;
};

inline uint64_t big_endian(const unsigned char*& at, int bytes) {
  uint64_t value = 0;
  while (bytes--) value = value << 8 | *at++;
  return value;
}

inline Node unpack(const unsigned char*& at) {
  Node node;
  const int tag = *at++;
  const auto length = [&](int fixed_mask, int long_tag, int first_width) -> uint64_t {
    return tag < 0xc0 ? tag & fixed_mask : big_endian(at, first_width << (tag - long_tag));
  };
  if (tag < 0x80 || (tag >= 0xcc && tag <= 0xcf)) {
    node.number = length(0x7f, 0xcc, 1);
  } else if (tag < 0x90 || tag == 0xde) {
    for (uint64_t left = length(0xf, 0xde, 2); left--;) {
      const std::string key = unpack(at).text;
      node.fields[key] = unpack(at);
    }
  } else if (tag < 0xa0 || tag == 0xdc) {
    for (uint64_t left = length(0xf, 0xdc, 2); left--;) node.items.push_back(unpack(at));
  } else if (tag < 0xc0 || tag == 0xd9 || tag == 0xda) {
    const uint64_t size = length(0x1f, 0xd9, 1);
    node.text.assign(at, at + size);
    at += size;
  } else if (tag == 0xc2 || tag == 0xc3) {
    node.number = tag & 1;
  } else {
    throw std::out_of_range("an unexpected MessagePack tag");
  }
  return node;
}

struct CodeObject {
  std::string image;
  Node metadata;

  explicit CodeObject(const void* start) {
    const auto* bytes = static_cast<const unsigned char*>(start);
    Elf64_Ehdr header;
    std::memcpy(&header, bytes, sizeof header);
    if (std::memcmp(bytes, ELFMAG, SELFMAG) || header.e_machine != EM_AMDGPU) return;
    image.assign(bytes, bytes + header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr));
    for (int i = 0; i < header.e_shnum; ++i) {
      Elf64_Shdr section;
      std::memcpy(&section, bytes + header.e_shoff + i * sizeof section, sizeof section);
      if (section.sh_type != SHT_NOTE) continue;
      const unsigned char* at = bytes + section.sh_offset + sizeof(Elf64_Nhdr) + sizeof "AMDGPU\0";
      metadata = unpack(at);
    }
  }
};
