// Checks an operator's arguments as CUDA would, before the CPU's kernel sees them.
#include <ATen/EmptyTensor.h>

#include <unordered_map>
#include <unordered_set>

#include "sim/device.h"
#include "sim/heap.h"
#include "sim/operators.h"

namespace jitkit::sim {
namespace {

auto& strict_operators = *new std::unordered_set<std::string>;

void check_memory(const c10::OperatorHandle& op, const c10::Argument& parameter,
                  const at::Tensor& tensor) {
  if (!is_dense(tensor) || !tensor.numel()) return;
  const size_t needed = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  const c10::Storage& storage = tensor.storage();
  const bool is_short = storage.nbytes() < needed;
  const auto address = uintptr_t(storage.data());
  if (!is_short && (!heap::is_checked() || heap::classify(address, needed) != dead)) return;
  report(
      Report::use_after_free,
      c10::str(op.operator_name(), ": use after free: '", parameter.name(), "', of shape ",
               tensor.sizes(), " on ", tensor.device(), ", ",
               is_short ? c10::str("needs ", needed, " bytes, but its storage was resized to ",
                                   storage.nbytes(), ". Resize the storage back and fill it first.")
                        : "borrows memory that its owner has freed. Keep the owner alive."));
}

// cuBLAS multiplies no integers, which the CPU's kernels do.
void check_integers(const c10::OperatorHandle& op, const at::Tensor& tensor) {
  static const auto& kProducts = *new std::unordered_map<std::string, const char*>{
      {"aten::mm", "addmm_cuda"},         {"aten::addmm", "addmm_cuda"},
      {"aten::bmm", "baddbmm_cuda"},      {"aten::baddbmm", "baddbmm_cuda"},
      {"aten::addmv", "addmv_impl_cuda"}, {"aten::dot", "dot"}};
  const auto kernel = kProducts.find(op.operator_name().name);
  TORCH_CHECK_NOT_IMPLEMENTED(kernel == kProducts.end() || !tensor.numel(), '"', kernel->second,
                              "\" not implemented for '", tensor.scalar_type(), "'");
}

// Returns whether CUDA accepts this tensor for this parameter although it is on another device.
bool may_differ(const c10::OperatorHandle& op, const c10::Argument& parameter,
                const at::Tensor& tensor) {
  const std::string &name = op.operator_name().name, &role = parameter.name();
  // An operator with a `device` parameter only moves the tensor or copies its shape.
  if (op.schema().argumentIndexWithName("device")) return true;
  if (name == "aten::copy_" || name == "aten::copy_sparse_to_sparse_") return true;
  if (name == "aten::_index_put_impl_" && role == "indices") return true;
  if (name == "aten::index" && role == "indices") return tensor.is_cpu();
  if (name.starts_with("aten::_use_") && role != "log_probs") return true;  // ctc_loss asks these.
  if (name == "aten::bernoulli_" && role == "p") return true;
  if (name == "aten::_nested_from_padded" && role != "padded") return tensor.is_cpu();
  if (tensor.dim() || is_written(parameter)) return false;
  if (name == "aten::fill_" || name == "aten::_index_put_impl_") return true;
  if (!tensor.is_cpu()) return false;
  return tensor.unsafeGetTensorImpl()->is_wrapped_number() || parameter.kwarg_only() ||
         !strict_operators.count(c10::toString(op.operator_name()));
}

// Returns the `device` argument, or the indexed tensor's device, or the first sim argument's.
c10::Device choose_device(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& value : arguments) {
    if (value.isDevice()) return value.toDevice();
  }
  const std::string& name = op.operator_name().name;
  if (name == "aten::index" || name == "aten::_index_put_impl_") {
    return arguments[0].toTensor().device();
  }
  std::optional<c10::Device> found;
  for (const c10::IValue& value : arguments) {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (!found && is_on_device(tensor)) found = tensor.device();
    });
  }
  return found.value_or(device_type);
}

}  // namespace

void report(Report kind, const std::string& message) {
  c10::Stack stack{kind == Report::use_after_free, kind == Report::stream_race, message};
  c10::Dispatcher::singleton().findSchemaOrThrow("jitkit_sim::report", "").callBoxed(stack);
}

void set_strict_operators(const std::vector<std::string>& names) {
  strict_operators.insert(names.begin(), names.end());
}

c10::Device check_arguments(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const c10::Device device = choose_device(op, arguments);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& parameter = op.schema().arguments()[i];
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (is_on_device(tensor)) check_memory(op, parameter, tensor);
      if (!i && is_cuda() && at::isIntegralType(tensor.scalar_type(), true)) {
        check_integers(op, tensor);
      }
      if (tensor.device() == device || may_differ(op, parameter, tensor)) return;
      // These messages begin like CUDA's, because users' tests match them.
      TORCH_CHECK(op.operator_name().name != "aten::index" || parameter.name() != "indices",
                  "indices should be either on cpu or on the same device as the indexed tensor (",
                  device, ")");
      TORCH_CHECK(false, "Expected all tensors to be on the same device, but found at least two ",
                  "devices, ", device, " and ", tensor.device(), "! Move '", parameter.name(),
                  "' of ", op.operator_name(), " with .to().");
    });
  }
  return device;
}

}  // namespace jitkit::sim
