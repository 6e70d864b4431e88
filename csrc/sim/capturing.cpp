// Captures an operator. Its results must have their shapes and strides although it does not run, so
// it is rehearsed on stand-ins for its arguments, which leaves the real ones untouched.
#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>

#include <cstdlib>
#include <cstring>

#include "sim/aliases.h"
#include "sim/device.h"
#include "sim/graphs.h"
#include "sim/heap.h"
#include "sim/operators.h"
#include "sim/poison.h"

namespace jitkit::sim::graphs {
namespace {

using c10::IValue, c10::Stack;

// A tensor with the layout of `like`, outside autograd's graph.
at::Tensor view_of(c10::Storage storage, const at::Tensor& like) {
  const c10::DispatchKeySet key(like.is_cpu() ? c10::DispatchKey::CPU : dense_key());
  const at::Tensor view =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), key, like.dtype());
  c10::TensorImpl& impl = *view.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  impl._set_conj(like.is_conj());
  impl._set_neg(like.is_neg());
  if (like.requires_grad()) view.set_requires_grad(true);  // Some kernels read this flag.
  return view;
}

bool is_constant(const at::Tensor& tensor) {
  return tensor._is_zerotensor() || tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

// Large blocks from calloc cost nothing until they are written.
c10::Storage blank_like(const c10::Storage& storage, bool copies_values) {
  void* data = std::calloc(storage.nbytes() + 1, 1);
  TORCH_CHECK_WITH(OutOfMemoryError, data, "the host has no room to capture this operator.");
  if (copies_values && storage.nbytes()) std::memcpy(data, storage.data(), storage.nbytes());
  return {c10::Storage::use_byte_size_t(), storage.nbytes(),
          c10::DataPtr(data, data, std::free, storage.device()), storage.allocator(),
          storage.resizable()};
}

// A kernel may refuse some values, such as a divisor of zero, so these are tried in order.
enum class Filling { zeros, ones, real };

class Rehearsal {
 public:
  explicit Rehearsal(Filling filling) : filling_(filling) {}

  at::Tensor stand_in(const at::Tensor& real) {
    if (is_constant(real)) return real;
    c10::Storage& blank = blanks_[real.storage().unsafeGetStorageImpl()];
    if (!blank) blank = blank_like(real.storage(), filling_ == Filling::real || real.is_cpu());
    const at::Tensor made = view_of(blank, real);
    if (filling_ == Filling::ones && !real.is_cpu()) Aliases().to_host(made).fill_(1);
    return pairs_.emplace_back(made, real).first;
  }

  // An out= argument takes the shape that the kernel gave its stand-in.
  void reshape_arguments() const {
    for (const auto& [made, real] : pairs_) {
      if (made.sizes() == real.sizes()) continue;
      const size_t needed = made.storage().nbytes();
      if (needed > real.storage().nbytes()) resize_storage(real.storage(), needed);
      real.unsafeGetTensorImpl()->set_sizes_and_strides(made.sizes(), made.strides(),
                                                        made.storage_offset());
    }
  }

  // Returns what a result stands for, or an undefined tensor if it is in new memory.
  at::Tensor real_of(const at::Tensor& result) const {
    for (const auto& [made, real] : pairs_) {
      if (made.is_same(result)) return real;
    }
    for (const auto& [made, real] : pairs_) {
      if (made.is_alias_of(result)) return view_of(real.storage(), result);
    }
    return {};
  }

 private:
  Filling filling_;
  std::map<c10::StorageImpl*, c10::Storage> blanks_;
  std::vector<std::pair<at::Tensor, at::Tensor>> pairs_;
};

// Returns the operator's results. `outputs` gets each of their tensors that is in new memory, and
// an undefined tensor for each of the others.
Stack rehearse(work::Kernel* kernel, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
               const Stack& arguments, at::Generator generator, std::vector<at::Tensor>& outputs) {
  const uint64_t offset = generator.get_offset();
  std::exception_ptr first_error;
  for (const Filling filling : {Filling::zeros, Filling::ones, Filling::real}) {
    Rehearsal rehearsal(filling);
    Stack stack = arguments;
    try {
      for (IValue& value : stack) {
        convert_tensors(value, [&](const at::Tensor& real) { return rehearsal.stand_in(real); });
      }
      if (op.operator_name().name == "aten::repeat_interleave" && arguments[1].isInt()) {
        const at::Tensor counts = Aliases().to_host(stack[0].toTensor()).zero_();
        if (counts.numel()) counts.select(0, 0).fill_(arguments[1].toInt());  // It checks the sum.
      }
      kernel(op, keys, &stack);
    } catch (const std::exception&) {
      generator.set_offset(offset);
      if (!first_error) first_error = std::current_exception();
      continue;
    }
    rehearsal.reshape_arguments();
    for (IValue& value : stack) {
      convert_tensors(value, [&](const at::Tensor& result) {
        const at::Tensor real = rehearsal.real_of(result);
        outputs.push_back(real.defined() ? at::Tensor() : result);
        return real.defined() ? real : result;
      });
    }
    return stack;
  }
  std::rethrow_exception(first_error);
}

// A graph keeps a device tensor's address, a pinned tensor's memory, and a CPU scalar's value.
at::Tensor as_captured(const at::Tensor& tensor, bool is_copied) {
  if (is_constant(tensor)) return tensor;
  const c10::Storage& storage = tensor.storage();
  if (tensor.is_cpu()) return view_of(is_copied ? storage : blank_like(storage, true), tensor);
  return view_of({c10::Storage::use_byte_size_t(), storage.nbytes(),
                  c10::DataPtr(storage.mutable_data(), storage.device())},
                 tensor);
}

void refuse_unless_dense(const c10::OperatorHandle& op, const IValue& value) {
  for_each_tensor(value, [&](const at::Tensor& tensor) {
    if (is_dense(tensor) || is_constant(tensor)) return;
    report(Report::unsupported,
           c10::str("the simulated GPU cannot capture ", op.operator_name(), " on a sparse or ",
                    "nested tensor. Move it out of the capture, or run this code on a real GPU."));
  });
}

void store_result(const c10::OperatorHandle& op, const at::Tensor& output,
                  const at::Tensor& result) {
  const size_t nbytes = output.storage().nbytes();
  if (output.sizes() != result.sizes() || output.strides() != result.strides() ||
      nbytes != result.storage().nbytes()) {
    report(Report::unsupported,
           c10::str("a graph cannot replay ", op.operator_name(), ", whose result had the shape ",
                    output.sizes(), " and the strides ", output.strides(), " at the capture, but ",
                    "now has ", result.sizes(), " and ", result.strides(),
                    ". Move it out of the capture."));
  }
  if (nbytes) std::memcpy(output.storage().mutable_data(), result.storage().data(), nbytes);
}

// Some operators, such as attention with dropout, draw numbers without a parameter that says so.
at::Generator generator_of(const Stack& arguments, c10::DeviceIndex device) {
  for (const IValue& value : arguments) {
    if (!value.isGenerator() || !value.toGenerator().defined()) continue;
    if (value.toGenerator().device().type() == device_type) return value.toGenerator();
  }
  return default_generator(device);
}

// An operator's random numbers, which start at `distance` from the replay's offset.
struct Draw {
  // The generator may have been given another state since the capture, so it borrows the old one.
  template <class Run>
  void lend_to(at::Generator generator, Run run) const {
    if (!draws) return run();
    const auto restore = c10::make_scope_exit([&, own = generator.graphsafe_get_state()] {
      draws->seek(draws->total);
      generator.graphsafe_set_state(own);
    });
    generator.graphsafe_set_state(draws->generator);
    draws->seek(distance);
    run();
  }

  Draws* draws = nullptr;
  uint64_t distance = 0;
};

// `offset` is the generator's from before the rehearsal.
Draw reserve_draw(Graph& graph, const at::Generator& generator, uint64_t offset) {
  if (generator.get_offset() == offset) return {};
  const std::lock_guard lock(graph.mutex);
  const Draws first{generator.graphsafe_get_state(), offset};
  Draws& draws = graph.draws.try_emplace(state_address(generator), first).first->second;
  TORCH_CHECK(offset >= draws.base, "A generator cannot be seeded during CUDA graph capture. Seed ",
              "it before the capture, or before a replay.");
  draws.total = std::max(draws.total, generator.get_offset() - draws.base);
  return {&draws, offset - draws.base};
}

}  // namespace

void capture_operator(streams::Capture& capture, streams::Queue& queue, work::Kernel* kernel,
                      const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
  streams::check_capture(capture);
  const work::InsideOperator inside;
  const auto& parameters = op.schema().arguments();
  Stack arguments = torch::jit::pop(stack, parameters.size());
  check_arguments(op, arguments);
  for (const IValue& value : arguments) refuse_unless_dense(op, value);
  const at::Generator generator = generator_of(arguments, queue.stream.device_index());
  const uint64_t offset = generator.get_offset();

  std::vector<at::Tensor> outputs;
  {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    for (IValue& result : rehearse(kernel, op, keys, arguments, generator, outputs)) {
      refuse_unless_dense(op, result);
      stack.push_back(std::move(result));
    }
  }
  const Draw draw = reserve_draw(static_cast<Graph&>(capture), generator, offset);
  for (at::Tensor& output : outputs) {
    if (!output.defined()) continue;
    if (output.is_cpu() || is_constant(output)) {
      output.reset();  // On a real GPU too, the host's results are computed only once.
      continue;
    }
    const c10::Storage& memory = output.storage();
    if (heap::is_checked()) poison(memory.mutable_data(), memory.nbytes());
    output = as_captured(output, false);
  }
  const std::string& name = op.operator_name().name;
  for (size_t i = 0; i < arguments.size(); ++i) {
    convert_tensors(arguments[i], [&](const at::Tensor& tensor) {
      if (!is_constant(tensor) && tensor.numel()) {
        keep_memory(capture, uintptr_t(tensor.storage().data()), name, parameters[i].name());
      }
      return as_captured(tensor, name == "aten::copy_");
    });
  }

  add_node(capture, queue,
           [=, has_grad = at::GradMode::is_enabled()](const ordering::Position& position) {
             const work::InsideOperator inside;
             const at::AutoGradMode as_at_capture(has_grad);
             Stack values = arguments;
             work::note_arguments(position, op, values);
             draw.lend_to(generator, [&] { kernel(op, keys, &values); });
             Stack stored;
             auto output = outputs.begin();
             for (const IValue& value : values) {
               for_each_tensor(value, [&](const at::Tensor& result) {
                 if (output->defined())
                   store_result(op, stored.emplace_back(*output).toTensor(), result);
                 ++output;
               });
             }
             work::note_results(position, op, stored);
           });
}

}  // namespace jitkit::sim::graphs
