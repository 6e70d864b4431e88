// The dicts of a call's arguments that grid functions, heuristics and hooks are given. Inserting
// two dozen items takes as long as the rest of a launch, so these write to a dict's entries
// directly. If CPython's layout is not the expected one, its public functions stay in use.
#pragma once

#include "python/support.h"

namespace jitkit::python {

class DictEntries {
 public:
  struct Entry {
    PyObject *key, *value;
  };

  // Gives one entry for each item, in order, or null if the dict is not laid out that way.
  static Entry* of(PyObject* dict) { return is_layout_known_ ? find(dict) : nullptr; }

  // The module calls this as it loads. Nothing beyond the smallest table of keys is read.
  static void check_layout() {
#ifndef Py_GIL_DISABLED
    const Ref dict = Ref::own(Py_BuildValue("{sOsO}", "a", Py_True, "b", Py_False));
    const Keys* keys = keys_of(dict);
    if (keys->references != 1 || keys->log2_size != 3 || keys->log2_index_bytes != 3) return;
    const Entry* entry = find(dict);
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value); ++entry) {
      if (!entry || entry->key != key || entry->value != value) return;
    }
    is_layout_known_ = true;
#endif
  }

 private:
  // PyDictKeysObject, from CPython's internal/pycore_dict.h. The indices and the entries follow it.
  struct Keys {
    Py_ssize_t references;
    uint8_t log2_size, log2_index_bytes, kind;
    uint32_t version;
    Py_ssize_t usable, entries;
  };
  static constexpr uint8_t kOnlyStrings = 1;

  static Keys* keys_of(PyObject* dict) {
    return reinterpret_cast<Keys*>(reinterpret_cast<PyDictObject*>(dict)->ma_keys);
  }

  static Entry* find(PyObject* dict) {
    Keys* keys = keys_of(dict);
    if (keys->kind != kOnlyStrings || keys->entries != PyDict_GET_SIZE(dict)) return nullptr;
    char* indices = reinterpret_cast<char*>(keys + 1);
    return reinterpret_cast<Entry*>(indices + (size_t{1} << keys->log2_index_bytes));
  }

  static inline bool is_layout_known_ = false;
};

// A dict of arguments, for one call of a function. It comes from a `stock`, which is a list of two:
// a dict with the right keys whose values are None, and a spare copy of that or None. The dict
// becomes the spare if the function has neither kept it nor changed its keys.
class LentDict {
 public:
  // The i-th key gets the value `value_at(i)`.
  template <class ValueAt>
  LentDict(PyObject* stock, ValueAt value_at) : stock_(stock) {
    if (spare() == Py_None) {
      dict_ = Ref::own(PyDict_Copy(blank()));
    } else {
      dict_ = Ref::own(std::exchange(spare(), Py_NewRef(Py_None)));
    }
    const Py_ssize_t size = PyDict_GET_SIZE(blank());
    DictEntries::Entry* entries = size ? DictEntries::of(dict_) : nullptr;
    if (!entries) {
      PyObject* key;
      for (Py_ssize_t i = 0, position = 0; PyDict_Next(blank(), &position, &key, nullptr); ++i) {
        if (PyDict_SetItem(dict_, key, value_at(i))) throw Raised();
      }
      return;
    }
    // One real edit tells whatever goes by the dict's version, as torch.compile's guards do.
    if (PyDict_SetItem(dict_, entries[0].key, Py_Ellipsis)) throw Raised();
    Py_SETREF(entries[0].value, Py_NewRef(value_at(0)));
    for (Py_ssize_t i = 1; i < size; ++i) entries[i].value = Py_NewRef(value_at(i));
    Py_SET_REFCNT(Py_None, Py_REFCNT(Py_None) - (size - 1));
    if (!PyObject_GC_IsTracked(dict_)) PyObject_GC_Track(dict_);
  }

  ~LentDict() {
    const Py_ssize_t size = PyDict_GET_SIZE(blank());
    if (Py_REFCNT(dict_.get()) != 1 || PyDict_GET_SIZE(dict_.get()) != size) return;
    DictEntries::Entry *entries = DictEntries::of(dict_), *expected = DictEntries::of(blank());
    if (!entries || !expected) return;
    for (Py_ssize_t i = 0; i < size; ++i) {
      // A value that only the dict holds is freed with it, since that can run any code.
      if (entries[i].key != expected[i].key || Py_REFCNT(entries[i].value) == 1) {
        Py_SET_REFCNT(Py_None, Py_REFCNT(Py_None) + i);
        return;
      }
      Py_SETREF(entries[i].value, Py_None);
    }
    Py_SET_REFCNT(Py_None, Py_REFCNT(Py_None) + size);
    Py_SETREF(spare(), dict_.release());
  }

  operator PyObject*() const { return dict_; }

 private:
  PyObject* blank() const { return PyList_GET_ITEM(stock_, 0); }
  PyObject*& spare() const { return reinterpret_cast<PyListObject*>(stock_)->ob_item[1]; }

  PyObject* const stock_;
  Ref dict_;
};

}  // namespace jitkit::python
