#include "sim/aliases.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/SparseTensorImpl.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "sim/device.h"

namespace jitkit::sim {
namespace {

template <class Impl>
Impl& as(const at::Tensor& tensor) {
  return *static_cast<Impl*>(tensor.unsafeGetTensorImpl());
}

// Gives `target` the layout of `source`, with its storage or component tensors mapped by `convert`.
template <class Convert>
void copy_layout(const at::Tensor& target, const at::Tensor& source, Convert convert) {
  if (source.is_sparse()) {
    auto &from = as<at::SparseTensorImpl>(source), &to = as<at::SparseTensorImpl>(target);
    to.raw_resize_(from.sparse_dim(), from.dense_dim(), source.sizes());
    to.set_indices_and_values_unsafe(convert(from.indices()), convert(from.values()));
    to.set_coalesced(from.coalesced());
  } else if (at::sparse_csr::is_sparse_compressed(source)) {
    auto& from = as<at::SparseCsrTensorImpl>(source);
    as<at::SparseCsrTensorImpl>(target).set_member_tensors(convert(from.compressed_indices()),
                                                           convert(from.plain_indices()),
                                                           convert(from.values()), source.sizes());
  } else {
    auto& to = as<c10::TensorImpl>(target);
    if (c10::Storage storage = convert(source.storage()); !storage.is_alias_of(to.storage())) {
      to.set_storage_keep_dtype(std::move(storage));
    }
    if (to.sizes() != source.sizes() || to.strides() != source.strides() ||
        to.storage_offset() != source.storage_offset()) {
      to.set_sizes_and_strides(source.sizes(), source.strides(), source.storage_offset());
    }
    if (to.is_conj() != source.is_conj()) to._set_conj(source.is_conj());
    if (to.is_neg() != source.is_neg()) to._set_neg(source.is_neg());
  }
}

// Returns a tensor like `source` on another device.
template <class Convert>
at::Tensor rebuild(const at::Tensor& source, c10::Device device, Convert convert) {
  using at::detail::make_tensor;
  TORCH_CHECK_NOT_IMPLEMENTED(
      !source.is_quantized() && !source.is_mkldnn(),
      "jitkit's simulated device has no quantized or MKLDNN tensors. Use the CPU.");
  if (source.is_nested()) {
    auto& from = as<at::native::NestedTensorImpl>(source);
    return make_tensor<at::native::NestedTensorImpl>(
        convert(from.get_unsafe_storage_as_tensor()), from.get_nested_sizes(),
        from.get_nested_strides(), from.get_storage_offsets());
  }
  c10::DispatchKeySet key(c10::computeDispatchKey({}, source.layout(), device));
  if (source._is_zerotensor()) key = key.add(c10::DispatchKey::ZeroTensor);
  const at::Tensor target =
      source.is_sparse() ? make_tensor<at::SparseTensorImpl>(key, source.dtype())
      : source.layout() != at::kStrided
          ? make_tensor<at::SparseCsrTensorImpl>(key, device, source.layout(), source.dtype())
          : make_tensor<c10::TensorImpl>(convert(source.storage()), key, source.dtype());
  copy_layout(target, source, convert);
  return target;
}

}  // namespace

void Aliases::pair(const c10::Storage& on_sim, const c10::Storage& on_host) {
  storages_.on_host[on_sim.unsafeGetStorageImpl()] = on_host;
  storages_.on_sim[on_host.unsafeGetStorageImpl()] = on_sim;
}

c10::Storage Aliases::to_host(const c10::Storage& storage) {
  const auto known = storages_.on_host.find(storage.unsafeGetStorageImpl());
  if (known != storages_.on_host.end()) return known->second;
  const c10::Storage alias(c10::Storage::use_byte_size_t(), storage.nbytes(),
                           c10::DataPtr(storage.mutable_data(), c10::kCPU), c10::GetCPUAllocator(),
                           storage.resizable());
  pair(storage, alias);
  return alias;
}

c10::Storage Aliases::to_sim(const c10::Storage& storage) {
  const auto known = storages_.on_sim.find(storage.unsafeGetStorageImpl());
  if (known != storages_.on_sim.end()) return known->second;
  const c10::Storage copy = device_storage_from(storage);
  pair(copy, storage);
  return copy;
}

at::Tensor Aliases::to_host(const at::Tensor& tensor) {
  if (!is_on_device(tensor)) {
    if (tensor.has_storage()) host_arguments_.push_back(tensor.storage());
    return tensor;
  }
  at::Tensor& alias = tensors_.on_host[tensor.unsafeGetTensorImpl()];
  if (!alias.defined()) {
    alias = rebuild(tensor, c10::kCPU, [&](const auto& part) { return to_host(part); });
    // Some kernels read this flag to skip work that only a backward pass needs.
    if (tensor.requires_grad()) alias.set_requires_grad(true);
    tensors_.on_sim[alias.unsafeGetTensorImpl()] = tensor;
  }
  return alias;
}

at::Tensor Aliases::to_sim(const at::Tensor& result) {
  if (!result.is_cpu()) return result;
  const auto known = tensors_.on_sim.find(result.unsafeGetTensorImpl());
  if (known != tensors_.on_sim.end()) return known->second;
  return rebuild(result, {device_type, resolve_index(-1)},
                 [&](const auto& part) { return to_sim(part); });
}

void Aliases::write_back() {
  for (const auto& [key, alias] : storages_.on_host) {
    const c10::Storage& storage = storages_.on_sim[alias.unsafeGetStorageImpl()];
    if (alias.data() == storage.data()) continue;
    resize_storage(storage, alias.nbytes());
    if (alias.nbytes()) std::memcpy(storage.mutable_data(), alias.data(), alias.nbytes());
  }
  for (const auto& [key, alias] : tensors_.on_host) {
    if (alias.is_nested()) continue;  // No operator reshapes a nested tensor in place.
    copy_layout(tensors_.on_sim[alias.unsafeGetTensorImpl()], alias,
                [&](const auto& part) { return to_sim(part); });
  }
}

}  // namespace jitkit::sim
