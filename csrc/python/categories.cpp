#include "python/categories.h"

#include <unordered_map>

namespace jitkit::python {
namespace {

const dlpack::ExchangeApi* exchange_api(PyObject* type) {
  const Ref capsule = attribute(type, "__dlpack_c_exchange_api__");
  auto* api =
      static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  if (!api) throw Raised();
  while (api && api->major != 1) api = api->older;
  return api && api->read_tensor ? api : nullptr;
}

}  // namespace

const TypeInfo& type_info(PyTypeObject* type) {
  static auto& known = *new std::unordered_map<PyTypeObject*, TypeInfo>;
  if (const auto found = known.find(type); found != known.end()) return found->second;

  PyObject* object = reinterpret_cast<PyObject*>(type);
  const Ref answer =
      Ref::own(PyObject_CallOneArg(imported("jitkit.arguments", "category"), object));
  TypeInfo info{type, Category(to_integer(answer)), nullptr};
  if (info.category == Category::exchanged && !(info.api = exchange_api(object))) {
    info.category = Category::foreign;
  }
  Py_INCREF(object);  // so that no other type takes its address
  return known.emplace(type, info).first->second;
}

}  // namespace jitkit::python
