#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace jitkit {

enum class Fault { argument, launch, unsupported, sanitizer };

struct Error : std::runtime_error {
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault(fault) {}
  Fault fault;
};

// Out of line, so that building a message costs the callers' fast paths nothing.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Fault fault, const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(fault, message.str());
}

}  // namespace jitkit
