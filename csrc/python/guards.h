// Checks a group of guards, which jitkit/launcher/guards.py describes.
#pragma once

#include "python/support.h"
// Python.h must come first.
#include <cstring>

namespace jitkit::python {

// A word of memory, such as a dict's version, and its value when a group of guards last held.
struct Word {
  const void* address;
  uintptr_t value;
};

inline bool are_unchanged(const Word* words, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    uintptr_t value;
    std::memcpy(&value, words[i].address, sizeof value);
    if (value != words[i].value) return false;
  }
  return true;
}

// Checks each guard, which can run Python code. If all hold, it notes their words for next time.
bool check_group(PyObject* noted, PyObject* guards);

inline bool holds(PyObject* group) {
  PyObject* noted = PyTuple_GET_ITEM(group, 1);
  const auto* words = reinterpret_cast<Word*>(PyByteArray_AS_STRING(noted));
  const size_t count = PyByteArray_GET_SIZE(noted) / sizeof(Word);
  return (count && are_unchanged(words, count)) || check_group(noted, PyTuple_GET_ITEM(group, 0));
}

// Sets an entry that no guard in the group reads, and spares the group a check of each guard.
void set_unguarded(PyObject* group, PyObject* dict, PyObject* key, PyObject* value);

}  // namespace jitkit::python
