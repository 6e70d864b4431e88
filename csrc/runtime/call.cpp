#include "runtime/call.h"

#include "launch/gpus.h"
#include "runtime/dtypes.h"

namespace jitkit::runtime {
namespace {

constexpr uint32_t kKnownFlags = 15;
constexpr uint64_t kLeftOut = ~uint64_t{0};
constexpr std::string_view kTunableSettings[] = {"block", "shared", "cluster", "cooperative"};

bool is_positional(const jitkit_arg& arg) {
  return !arg.name && arg.kind < JITKIT_ARG_GRID && !(arg.flags & JITKIT_FLAG_CONSTANT);
}

[[noreturn]] void refuse_unknown(const jitkit_arg& arg) {
  fail(Fault::argument, "an argument has the kind ", arg.kind, " and the flags ", arg.flags,
       ", which this runtime does not take there. Make it with the functions of jitkit.h.");
}

// AMD's buffer instructions take offsets of 31 bits from the first element.
bool is_within_2gb(const jitkit_dltensor& tensor, DType dtype) {
  double last = 0;
  for (int32_t axis = 0; axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] <= 1) continue;
    if (stride_of(tensor, axis) < 0) return false;
    last += double(tensor.shape[axis] - 1) * stride_of(tensor, axis);
  }
  return (last + 1) * size_of(dtype) <= INT32_MAX;
}

}  // namespace

int64_t elements_from(const jitkit_dltensor& tensor, int32_t axis) {
  uint64_t count = 1;
  for (; axis < tensor.ndim; ++axis) count *= tensor.shape[axis];
  return count;
}

int64_t stride_of(const jitkit_dltensor& tensor, int32_t axis) {
  return tensor.strides ? tensor.strides[axis] : elements_from(tensor, axis + 1);
}

Argument view_tensor(const void* address, const char* name) {
  const auto* tensor = static_cast<const jitkit_dltensor*>(address);
  if (!tensor || tensor->ndim < 0 || (tensor->ndim && !tensor->shape)) {
    fail(Fault::argument, "'", name, "' is no DLTensor: it or its shape is NULL, or its ndim is ",
         "negative. For a null pointer, pass jitkit_none().");
  }
  bool contiguous = true;
  int64_t elements = 1;
  for (int32_t axis = tensor->ndim - 1; axis >= 0; --axis) {
    const int64_t size = tensor->shape[axis];
    contiguous &= !tensor->strides || size == 1 || tensor->strides[axis] == elements;
    if (size < 0 || __builtin_mul_overflow(elements, size, &elements)) {
      fail(Fault::argument, "'", name, "' has the size ", size, " along axis ", axis, ".");
    }
  }
  if (elements && !tensor->data) fail(Fault::argument, "'", name, "' has elements but no data.");
  Argument argument{};
  argument.kind = Kind::tensor;
  argument.contiguous = contiguous || !elements;
  argument.dtype = {tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes};
  argument.address = reinterpret_cast<void*>(uintptr_t(tensor->data) + tensor->byte_offset);
  argument.traits = uintptr_t(argument.address) % 16 ? 0 : kMultipleOf16;
  Device& device = argument.device = {tensor->device.device_type, tensor->device.device_id};
  if (device.type == Device::cuda) return argument;
  if (device.type == Device::cuda_managed) device.type = Device::cuda;
  if (device.type == Device::cpu || device.type == Device::cuda_host ||
      device.type == Device::hip_host) {
    device = {Device::cpu, 0};
  }
  if (device.type == Device::hip && is_within_2gb(*tensor, argument.dtype)) {
    argument.traits |= kWithin2GB;
  }
  if (device.type == Device::none) fail(Fault::argument, "'", name, "' has no device_type.");
  return argument;
}

const jitkit_arg Call::open_{};

Call::Call(const KernelSpec& kernel, const jitkit_arg* args, size_t total) : kernel(kernel) {
  size_t positional = 0;
  while (positional < total && is_positional(args[positional])) ++positional;
  const size_t taken = std::min(positional, kernel.positional), all = kernel.parameters.size();
  for (size_t i = 0; i < all; ++i) values[i] = i < taken ? args + i : nullptr;
  if (kernel.variadic) {
    values[kernel.positional] = &(rest_ = jitkit_tuple(args + taken, positional - taken));
  } else if (positional > taken) {
    fail(Fault::argument, "it takes ", taken, " positional arguments but got ", positional, ".");
  }
  for (size_t i = positional; i < total; ++i) bind_late(args[i]);
  key.add(kLeftOut);
  for (size_t i = 0; i < all; ++i) read_parameter(i);
}

void Call::bind_late(const jitkit_arg& arg) {
  if (arg.flags & ~kKnownFlags || arg.kind > JITKIT_ARG_CPU_THREADS) refuse_unknown(arg);
  if (arg.kind >= JITKIT_ARG_GRID) {
    if (!kernel.takes_block && arg.kind >= JITKIT_ARG_BLOCK && arg.kind <= JITKIT_ARG_CLUSTER) {
      fail(Fault::argument, "a block, shared size or cluster is for CUDA C. Leave it out.");
    }
    if (setting(arg.kind)) fail(Fault::argument, "a setting of the launch was given twice.");
    settings_[arg.kind - JITKIT_ARG_GRID] = &arg;
    return key.add(kLeftOut - arg.kind);
  }
  if (!arg.name) {
    fail(Fault::argument, "an argument with no name follows a named one or a setting. Put those ",
         "given by position first.");
  }
  if (arg.flags & JITKIT_FLAG_CONSTANT) return constants.push_back(&arg);
  const auto parameter = std::find_if(kernel.parameters.begin(), kernel.parameters.end(),
                                      [&](const Parameter& each) { return each.name == arg.name; });
  const size_t index = parameter - kernel.parameters.begin();
  const bool is_parameter = index < kernel.parameters.size();
  if (is_parameter ? bool(values[index]) : gives(arg.name)) {
    fail(Fault::argument, "'", arg.name, "' was given twice.");
  }
  if (is_parameter) return void(values[index] = &arg);
  options.push_back(&arg);
  add_text(key, arg.name);
  add_value(key, arg, arg.name);
}

inline void Call::read_parameter(size_t index) {
  const Parameter& parameter = kernel.parameters[index];
  first_argument_[index] = parameter.is_constexpr ? -1 : int(count);
  if (const jitkit_arg* value = values[index]) {
    if (parameter.is_constexpr) return add_value(key, *value, parameter.name.c_str());
    return read(*value, parameter.name.c_str(), 0);
  }
  key.add(kLeftOut);
  if (parameter.is_tuned) {
    has_open_ |= !parameter.is_constexpr;
    if (!parameter.is_constexpr) add({}, &open_);
  } else if (!parameter.fallback) {
    fail(Fault::argument, "'", parameter.name, "' is missing. Pass a value for it.");
  } else {
    values[index] = &*parameter.fallback;
    if (!parameter.is_constexpr) read(*values[index], parameter.name.c_str(), 0);
  }
}

inline void Call::add(const Argument& argument, const jitkit_arg* source) {
  if (count == kMaxArguments) refuse_too_many_values();
  arguments[count] = argument;
  sources[count++] = source;
  key.add(uint64_t(argument.kind) | (argument.traits & kernel.traits) << 8 |
          (argument.dtype.id() | argument.size) << 16);
}

inline void Call::add_tensor(const void* tensor, const jitkit_arg& owner, const char* name) {
  Argument argument = view_tensor(tensor, name);
  argument.read_only = owner.flags & JITKIT_FLAG_READ_ONLY;
  if (device_.type == Device::none) device_ = argument.device;
  mixed_ |= device_ != argument.device;
  add(argument, owner.kind == JITKIT_ARG_TENSOR ? &owner : nullptr);
}

void Call::read(const jitkit_arg& value, const char* name, int depth) {
  if (value.flags & ~kKnownFlags) refuse_unknown(value);
  if (value.kind == JITKIT_ARG_TENSOR) return add_tensor(value.value.span.data, value, name);
  Argument argument = scalar_argument(value);
  if (is_number(value) || value.kind == JITKIT_ARG_NONE) return add(argument, &value);
  switch (value.kind) {
    case JITKIT_ARG_STRING:
      add(argument, &value);
      return add_value(key, value, name);
    case JITKIT_ARG_RECORD:
      argument.kind = Kind::record;
      argument.address = value.value.span.data;
      argument.size = value.value.span.size;
      if (!argument.address || argument.size > kMaxParamBytes) {
        fail(Fault::argument, "'", name, "' is a record at NULL, or of too many bytes.");
      }
      return add(argument, &value);
    case JITKIT_ARG_TUPLE:
      argument.kind = Kind::tuple;
      argument.size = value.value.span.size;
      add(argument, &value);
      for (const jitkit_arg& item : Items(value, name, depth)) read(item, name, depth + 1);
      return;
    case JITKIT_ARG_DESCRIPTOR:
      return read_descriptor(value, name);
    default:
      refuse_unknown(value);
  }
}

// Its items: base, shape, strides, pads with NaN, rounds to TF32. The checks are Triton's.
void Call::read_descriptor(const jitkit_arg& value, const char* name) {
  const auto [address, block_shape] = value.value.descriptor;
  const Argument base = view_tensor(address, name);
  const auto& tensor = *static_cast<const jitkit_dltensor*>(address);
  const int32_t rank = tensor.ndim;
  bool is_valid = block_shape && rank >= 1 && rank <= 5 && base.traits & kMultipleOf16 &&
                  elements_from(tensor, 0) && stride_of(tensor, rank - 1) == 1;
  for (int32_t axis = 0; axis < rank - 1; ++axis) {
    is_valid &= uint64_t(stride_of(tensor, axis)) * size_of(base.dtype) % 16 == 0;
  }
  if (!is_valid) {
    fail(Fault::argument, "the descriptor '", name,
         "' needs a block shape, and a tensor of 1 to 5 ",
         "axes that is not empty, whose last stride is 1 and whose rows are aligned to 16 bytes.");
  }
  Argument head{};
  head.kind = Kind::descriptor;
  head.size = 2 * rank + 3;
  add(head, &value);
  add_tensor(address, value, name);
  for (int32_t axis = 0; axis < rank; ++axis) add(integer_argument(tensor.shape[axis]), nullptr);
  for (int32_t axis = 0; axis < rank; ++axis) {
    add(integer_argument(stride_of(tensor, axis)), nullptr);
    key.add(block_shape[axis]);
  }
  for (const uint32_t flag : {JITKIT_FLAG_PAD_WITH_NAN, JITKIT_FLAG_ROUND_TO_TF32}) {
    add(scalar_argument(jitkit_bool(value.flags & flag)), nullptr);
  }
  key.add(value.flags & JITKIT_FLAG_ROUND_TO_TF32);
}

Device Call::settle_device() {
  const jitkit_arg* requested = setting(JITKIT_ARG_DEVICE);
  if (!mixed_ && !requested) return device_;
  Device device = device_;
  if (requested) {
    device = {int32_t(requested->value.sizes[0]), int32_t(requested->value.sizes[1])};
    if (device.type == Device::cpu) device.index = 0;
  }
  // A GPU's tensor decides before the host's, which may be pinned.
  for (size_t i = 0; !requested && device.type == Device::cpu && i < count; ++i) {
    if (arguments[i].kind == Kind::tensor) device = arguments[i].device;
  }
  for (size_t i = 0; i < count; ++i) {
    Argument& argument = arguments[i];
    if (argument.kind != Kind::tensor || argument.device == device) continue;
    const bool may_be_pinned = gpu::is_gpu(device.type) && argument.device.type == Device::cpu;
    if (!(argument.address = may_be_pinned ? gpu::map_pinned(device, argument.address) : nullptr)) {
      fail(Fault::argument, "the launch is on ", device, " but '", name_of(i), "' is on ",
           argument.device, ". Use one device; only pinned host tensors may join GPU ones.");
    }
  }
  return device;
}

bool Call::gives(std::string_view keyword) const {
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    if (kernel.parameters[i].name == keyword) return values[i];
  }
  for (size_t i = 0; i < std::size(kTunableSettings); ++i) {
    if (kTunableSettings[i] == keyword) return setting(JITKIT_ARG_BLOCK + i);
  }
  return std::any_of(options.begin(), options.end(),
                     [&](const jitkit_arg* option) { return option->name == keyword; });
}

void Call::fill_open(const VariantSpec& variant) {
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    if (values[i] || first_argument_[i] < 0) continue;
    arguments[first_argument_[i]] = scalar_argument(variant.values[i]);
  }
}

// The first argument that is neither this one nor inside it.
size_t Call::after(size_t argument) const {
  for (size_t pending = 1; pending; --pending, ++argument) {
    if (arguments[argument].kind != Kind::record) pending += arguments[argument].size;
  }
  return argument;
}

size_t Call::place_of_item(const Path& path) const {
  expect(first_argument_[path[0]] >= 0, "a program reads a constexpr");
  size_t place = first_argument_[path[0]];
  for (auto item = path.begin() + 1; item != path.end(); ++item) {
    if (arguments[place].kind != Kind::tuple || *item >= arguments[place].size) {
      fail(Fault::argument, "'", name_of(place), "' needs an item ", *item, ".");
    }
    ++place;
    for (uint32_t skipped = 0; skipped < *item; ++skipped) place = after(place);
  }
  return place;
}

const jitkit_dltensor& Call::tensor(size_t argument) const {
  return *static_cast<const jitkit_dltensor*>(sources[argument]->value.span.data);
}

std::string Call::name_of(size_t argument) const {
  size_t owner = kernel.parameters.size() - 1;
  while (first_argument_[owner] < 0 || size_t(first_argument_[owner]) > argument) --owner;
  std::string name = kernel.parameters[owner].name;
  for (size_t place = first_argument_[owner]; place != argument;) {
    size_t item = 0;
    for (++place; after(place) <= argument; place = after(place)) ++item;
    name += text_of('[', item, ']');
  }
  return name;
}

}  // namespace jitkit::runtime
