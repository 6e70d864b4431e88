// The tensors in an operator's argument or result, which may be a list.
#pragma once

#include <ATen/core/ivalue.h>

namespace jitkit::sim {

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
