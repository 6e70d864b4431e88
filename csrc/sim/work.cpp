#include "sim/work.h"

#include <unordered_map>

#include "sim/device.h"
#include "sim/graphs.h"
#include "sim/heap.h"
#include "sim/operators.h"

namespace jitkit::sim::work {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;
using Accesses = c10::SmallVector<ordering::Access, 6>;
using ordering::Action;

enum class OperatorKind {
  plain,
  copies,
  waits,            // Its CUDA kernel reads a value back, to size the result or to return it.
  indexes,          // It reaches only some elements of its first argument.
  indexes_by_list,  // The same, with a list of indices that may make the host wait.
  repeats,          // It makes the host wait unless it is given the size of its result.
};

OperatorKind kind_of(const c10::OperatorHandle& op) {
  static const auto& kKinds = *[] {
    auto* kinds = new std::unordered_map<std::string_view, OperatorKind>;
    const auto add = [&](OperatorKind kind, std::initializer_list<std::string_view> names) {
      for (const std::string_view name : names) kinds->emplace(name, kind);
    };
    add(OperatorKind::copies, {"copy_"});
    add(OperatorKind::waits,
        {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique",
         "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive", "_ctc_loss",
         "_linalg_eigh", "linalg_eig", "_linalg_svd", "linalg_lstsq", "_to_sparse",
         "_to_sparse_csr", "_coalesce"});
    add(OperatorKind::indexes,
        {"index_select", "gather", "take", "put_", "index_copy_", "index_add_", "index_fill_",
         "index_reduce_", "scatter_", "scatter_add_", "scatter_reduce_", "masked_fill_",
         "masked_scatter_", "_embedding_bag", "_embedding_bag_forward_only", "embedding_renorm_"});
    add(OperatorKind::indexes_by_list, {"index", "_index_put_impl_"});
    add(OperatorKind::repeats, {"repeat_interleave"});
    return kinds;
  }();
  const std::string_view name = op.operator_name().name;
  const auto found = kKinds.find(name.substr(name.rfind(':') + 1));
  return found == kKinds.end() ? OperatorKind::plain : found->second;
}

// CUDA turns a mask into indices with nonzero, and copies indices and values from the host.
bool indexing_waits(const c10::OperatorHandle& op, Arguments arguments) {
  int indices = 0, masks = 0, on_host = 0;
  for_each_tensor(arguments[1], [&](const at::Tensor& index) {
    ++indices;
    masks += index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
    on_host += index.is_cpu();
  });
  if (op.operator_name().name == "aten::index") return masks || on_host;
  const bool is_value_on_host = arguments[2].toTensor().is_cpu();
  const bool is_masked_fill = indices == 1 && masks && is_value_on_host && !arguments[3].toBool();
  return on_host || (!is_masked_fill && (masks || is_value_on_host));
}

// The CPU tensor of a copy between the host and a device, or null for any other copy.
const at::Tensor* host_side(Arguments arguments) {
  if (!arguments[0].toTensor().numel()) return nullptr;
  for (const c10::IValue& side : arguments.slice(0, 2)) {
    if (side.toTensor().is_cpu()) return &side.toTensor();
  }
  return nullptr;
}

bool is_pageable(const at::Tensor* tensor) {
  return tensor && !(tensor->has_storage() && is_pinned(tensor->storage().data()));
}

bool host_waits(const c10::OperatorHandle& op, OperatorKind kind, Arguments arguments) {
  if (kind == OperatorKind::copies) return host_side(arguments) && !arguments[2].toBool();
  if (kind == OperatorKind::indexes_by_list) return indexing_waits(op, arguments);
  return kind == OperatorKind::waits || (kind == OperatorKind::repeats && arguments[1].isNone());
}

c10::DeviceIndex device_of(Arguments arguments) {
  c10::DeviceIndex index = -1;
  for (const c10::IValue& value : arguments) {
    if (value.isDevice() && value.toDevice().type() == device_type) return value.toDevice().index();
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (index < 0 && is_on_device(tensor)) index = tensor.device().index();
    });
  }
  return index;
}

// A negative `device` stands for any.
void add_accesses(Accesses& accesses, int device, const c10::OperatorHandle& op,
                  const c10::IValue& value, const char* role, Action action, bool is_partial) {
  for_each_tensor(value, [&](const at::Tensor& tensor) {
    if (!is_on_device(tensor) || !is_dense(tensor) || !tensor.numel()) return;
    if (device >= 0 && tensor.device().index() != device) return;
    const int64_t item = tensor.itemsize();
    const uintptr_t address = uintptr_t(tensor.storage().data()) + tensor.storage_offset() * item;
    accesses.push_back({tensor.is_contiguous()
                            ? Span(address, tensor.numel() * item)
                            : Span(address, item, tensor.sizes(), tensor.strides(), item),
                        action, is_partial, op.operator_name().name.c_str(), role});
  });
}

void check(const ordering::Position& position, const c10::OperatorHandle& op,
           const Accesses& accesses) {
  if (accesses.empty()) return;
  const std::string race = ordering::note(position, accesses);
  if (!race.empty()) report(Report::stream_race, c10::str(op.operator_name().name, ": ", race));
}

}  // namespace

void note_arguments(const ordering::Position& position, const c10::OperatorHandle& op,
                    Arguments arguments) {
  if (!heap::is_checked()) return;
  const OperatorKind kind = kind_of(op);
  // A tensor on another device is either refused, or first copied in the order of its own stream.
  const int device = kind == OperatorKind::copies ? -1 : position.queue->stream.device_index();
  Accesses accesses;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& parameter = op.schema().arguments()[i];
    add_accesses(accesses, device, op, arguments[i], parameter.name().c_str(),
                 is_written(parameter) ? Action::write : Action::read,
                 !i && (kind == OperatorKind::indexes || kind == OperatorKind::indexes_by_list));
  }
  check(position, op, accesses);
}

void note_results(const ordering::Position& position, const c10::OperatorHandle& op,
                  Arguments results) {
  const auto& parameters = op.schema().arguments();
  if (!heap::is_checked() || (!parameters.empty() && is_written(parameters[0]))) return;
  Accesses accesses;
  for (const c10::IValue& result : results) {
    add_accesses(accesses, -1, op, result, "result", Action::write, false);
  }
  check(position, op, accesses);
}

void submit(Kernel* kernel, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
            c10::Stack* stack) {
  if (!is_cuda() || InsideOperator::is_inside) return kernel(op, keys, stack);
  const Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const size_t first = stack->size() - arguments.size();
  const OperatorKind kind = kind_of(op);
  streams::Queue *queue = &streams::current(device_of(arguments)), *destination = nullptr;
  // A copy between devices runs on the source's stream, and the two streams wait for each other.
  if (kind == OperatorKind::copies && is_on_device(arguments[1].toTensor())) {
    streams::Queue* source = &streams::current(arguments[1].toTensor().device().index());
    if (source != queue) destination = std::exchange(queue, source);
    if (destination) streams::wait(*queue, *destination);
  }
  const std::shared_ptr<streams::Capture> capture = streams::capture_of(*queue);
  const bool copies_pageable = kind == OperatorKind::copies && is_pageable(host_side(arguments));
  TORCH_CHECK(!capture || !copies_pageable,
              "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU "
              "tensor is pinned. Make the tensor before the capture, or pin it and pass "
              "non_blocking=True.");
  const bool waits = host_waits(op, kind, arguments);
  if (waits) streams::flag_synchronization();
  if (!capture) note_arguments({queue}, op, arguments);
  // CUDA finishes a copy to pageable memory before it returns, even with non_blocking=True.
  if (waits || (copies_pageable && arguments[0].toTensor().is_cpu())) {
    const std::string& name = op.operator_name().name;
    streams::synchronize(*queue, name == "aten::_local_scalar_dense" ? "Tensor.item()" : name);
  }
  if (capture) {
    graphs::capture_operator(*capture, *queue, kernel, op, keys, *stack);
  } else {
    const InsideOperator inside;
    kernel(op, keys, stack);
    note_results({queue}, op, Arguments(*stack).slice(first));
  }
  if (destination) streams::wait(*destination, *queue);
}

}  // namespace jitkit::sim::work
