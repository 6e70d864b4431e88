// What an operator's arguments must satisfy before the CPU's kernel sees them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace jitkit::sim {

// By full name, such as "aten::mm". CUDA lets no CPU tensor into these, not even a scalar.
void set_strict_operators(const std::vector<std::string>& names);

// The device for the results. Throws where CUDA would, and for freed memory.
c10::Device check_arguments(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace jitkit::sim
