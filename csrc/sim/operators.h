// The sim device's operators, which check their arguments and then run torch's CPU kernels.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace jitkit::sim {

// The library is never destroyed, because that would undo its registrations.
inline torch::Library& permanent_library(const char* space, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

// Raises one of jitkit's errors, through an operator in Python, where their classes live.
// It returns after a stream race that jk.sanitize collects or ignores.
enum class Report { use_after_free, stream_race, unsupported };
void report(Report kind, const std::string& message);

void register_operators();
void register_autocast();

// timers.cpp
void register_host_timer();

// bodies.cpp
void register_attention_choice();
void add_body(const std::string& name, const std::string& overload, bool is_for_half);
// Runs the operator's body in Python if it has one, and otherwise the CPU's kernel.
void call_host_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack);

// Names the operators, such as "aten::mm", to which CUDA lets no CPU tensor pass, even a scalar.
void set_strict_operators(const std::vector<std::string>& names);

// Returns the device for the results. Throws for freed memory, and for devices that CUDA rejects.
c10::Device check_arguments(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

inline bool is_dense(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor._is_zerotensor();
}

inline bool is_written(const c10::Argument& parameter) {
  return parameter.alias_info() && parameter.alias_info()->isWrite();
}

// These two reach each tensor of an operator's argument or result, which may be a list.
template <class Visit>
void for_each_tensor(const c10::IValue& value, Visit visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

template <class Convert>
void convert_tensors(c10::IValue& value, Convert convert) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) value = convert(value.toTensor());
  } else if (value.isList()) {
    c10::impl::GenericList items = value.toList().copy();  // the caller may hold the list too
    for (size_t i = 0; i < items.size(); ++i) {
      c10::IValue item = items.get(i);
      convert_tensors(item, convert);
      items.set(i, std::move(item));
    }
    value = std::move(items);
  }
}

}  // namespace jitkit::sim
