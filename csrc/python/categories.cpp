#include "python/categories.h"

#include <unordered_map>

namespace jitkit::python {
namespace {

const dlpack::ExchangeApi* exchange_api(PyObject* type) {
  const Ref capsule = attribute(type, "__dlpack_c_exchange_api__");
  auto* api =
      static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  if (!api) throw Raised();
  while (api && api->major != dlpack::kMajorVersion) api = api->older;
  return api && api->read_tensor ? api : nullptr;
}

struct Entry {
  TypeInfo info;
  Ref watcher;  // A weak reference to the type, whose callback removes this entry.
};

auto& known = *new std::unordered_map<PyTypeObject*, Entry>;

const TypeInfo* last_found = nullptr;

// A new type may take a dead one's address, and must not inherit its entry.
PyObject* forget(PyObject* address, PyObject*) {
  auto* type = static_cast<PyTypeObject*>(PyLong_AsVoidPtr(address));
  if (last_exchanged.type == type) last_exchanged = {};
  last_found = nullptr;
  known.erase(type);
  Py_RETURN_NONE;
}

Ref watch(PyObject* type) {
  static PyMethodDef definition{"forget_type", forget, METH_O, nullptr};
  const Ref callback = Ref::own(PyCFunction_New(&definition, Ref::own(PyLong_FromVoidPtr(type))));
  return Ref::own(PyWeakref_NewRef(type, callback));
}

}  // namespace

const TypeInfo& type_info(PyTypeObject* type) {
  if (last_found && last_found->type == type) return *last_found;
  if (const auto found = known.find(type); found != known.end()) {
    return *(last_found = &found->second.info);
  }

  PyObject* object = reinterpret_cast<PyObject*>(type);
  const Ref answer = Ref::own(PyObject_CallOneArg(JITKIT_CALLBACK("category"), object));
  TypeInfo info{type, Category(to_integer(answer)), nullptr};
  if (info.category == Category::exchanged && !(info.api = exchange_api(object))) {
    info.category = Category::foreign;
  }
  Entry entry{info, watch(object)};
  return known.try_emplace(type, std::move(entry)).first->second.info;
}

}  // namespace jitkit::python
