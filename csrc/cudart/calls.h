// How a call of CUDA's runtime is defined. The linker's --wrap sends an extension's calls here
// under other names, so they never reach the real library that torch has put in the global scope.
#pragma once

#include <exception>

#include "cudart/failures.h"
#include "cudart/machine.h"

// Defines the function that takes the place of `name`.
#define JITKIT_WRAP(result, name, ...)                                       \
  [[maybe_unused]] static const bool is_listed_##name = list_wrapped(#name); \
  extern "C" [[gnu::visibility("default")]] result __wrap_##name(__VA_ARGS__)

#define JITKIT_CALL(name, ...) JITKIT_WRAP(int, name, __VA_ARGS__)

namespace jitkit::cudart {

bool list_wrapped(const char* name);
const std::vector<std::string>& wrapped_names();

// Runs `body`, which returns a status or nothing, and records or reports its failure.
template <class Body>
int guarded(Body body) {
  std::exception_ptr error;
  try {
    if (const int status = earlier_failure()) return status;
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return kSuccess;
    } else {
      return note(body());
    }
  } catch (const Failure& failure) {
    return note(failure.status);
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  return report(std::move(error));
}

// Passes the call on if there is a real GPU, and otherwise runs `body`. Each body has a type of its
// own, so NVIDIA's function is looked up once for each call.
template <class Body, class... Arguments>
int serve(const char* wrapper, Body body, Arguments... arguments) {
  return guarded([&]() -> int {
    if (machine().is_real) {
      static const auto real = reinterpret_cast<int (*)(Arguments...)>(real_function(wrapper));
      return real(arguments...);
    }
    body();
    return kSuccess;
  });
}

// Reads a struct that a call was given.
template <class T>
const T& given(const T* description) {
  require(description, kInvalidValue);
  return *description;
}

// Stores a call's result.
template <class T, class Value>
void give(T* result, Value value) {
  require(result, kInvalidValue);
  *result = value;
}

}  // namespace jitkit::cudart
