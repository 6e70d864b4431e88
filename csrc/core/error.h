// The one exception that jitkit's C++ throws. Python turns it into a jk.Error, and C into a status.
#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>

namespace jitkit {

enum class Fault {
  argument,
  launch,
  unsupported,
  sanitizer,
  not_found,
  // The rest come only from bundles.
  unreadable_file,
  damaged_file,
  newer_format,
  newer_code,
  no_variant,
  no_code_for_device,
};

struct Error : std::runtime_error {
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault(fault) {}
  Fault fault;
  std::string driver_error;  // Such as "CUDA_ERROR_OUT_OF_MEMORY"; empty unless a driver failed.
  int driver_code = 0;
  bool is_assertion = false;  // Whether an assertion failed in a kernel that the CPU ran.
};

template <class... Parts>
std::string text_of(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Adds an item to a list in a message.
inline void append(std::string& list, std::string_view item, const char* separator = ", ") {
  if (!list.empty()) list += separator;
  list += item;
}

// Spells out a mangled C++ name. A plain name such as "f" stays, as it would be read as a type.
inline std::string demangle(const std::string& name) {
  if (name.rfind("_Z", 0) != 0) return name;
  const std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : name;
}

// It is kept out of line, so that building a message costs the callers' fast paths nothing.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Fault fault, const Parts&... parts) {
  throw Error(fault, text_of(parts...));
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail_in_driver(const char* call, const char* error_name, int code,
                                            const Parts&... details) {
  const std::string name = error_name ? error_name : "an unknown error";
  Error error(Fault::launch,
              text_of(call, " failed with ", name, " (", code, ")", details..., "."));
  error.driver_error = name;
  error.driver_code = code;
  throw error;
}

}  // namespace jitkit
