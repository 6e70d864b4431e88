// The sim device's operators.
#pragma once

#include <torch/library.h>

namespace jitkit::sim {

// A library's registrations last as long as it does.
inline torch::Library& lasting_library(const char* space, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

void register_operators();
void register_autocast();

}  // namespace jitkit::sim
