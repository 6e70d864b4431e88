// Checks at every launch that the Python values which the launch depends on are unchanged.
#include "python/guards.h"
// Python.h must come first.
#include <algorithm>
#include <cstring>
#include <vector>

#include "python/provider.h"

namespace jitkit::python {
namespace {

bool is_equal(PyObject* a, PyObject* b);

// Whether a source made from `a` is also the source for `b`. Python's == would not do, because it
// takes 1, 1.0 and True for the same, and 0.0 and -0.0.
inline bool is_same(PyObject* a, PyObject* b) { return a == b || is_equal(a, b); }

bool are_same(PyObject* const* items, Py_ssize_t count, PyObject* tuple) {
  if (count != PyTuple_GET_SIZE(tuple)) return false;
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!is_same(items[i], PyTuple_GET_ITEM(tuple, i))) return false;
  }
  return true;
}

bool is_equal(PyObject* a, PyObject* b) {
  if (Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a)) {
    return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
  }
  if (PyFloat_CheckExact(a)) {
    const double values[] = {PyFloat_AS_DOUBLE(a), PyFloat_AS_DOUBLE(b)};
    return std::memcmp(&values[0], &values[1], sizeof(double)) == 0;
  }
  if (PyMethod_Check(a)) {
    return PyMethod_GET_FUNCTION(a) == PyMethod_GET_FUNCTION(b) &&
           PyMethod_GET_SELF(a) == PyMethod_GET_SELF(b);
  }
  return PyTuple_Check(a) && are_same(PySequence_Fast_ITEMS(a), PyTuple_GET_SIZE(a), b);
}

bool has_items(PyObject* container, PyObject* expected) {
  if (PyList_Check(container)) {
    return are_same(PySequence_Fast_ITEMS(container), PyList_GET_SIZE(container), expected);
  }
  if (2 * PyDict_GET_SIZE(container) != PyTuple_GET_SIZE(expected)) return false;
  PyObject* const* pair = PySequence_Fast_ITEMS(expected);
  PyObject *key, *value;
  for (Py_ssize_t position = 0; PyDict_Next(container, &position, &key, &value); pair += 2) {
    if (!is_same(key, pair[0]) || !is_same(value, pair[1])) return false;
  }
  return true;
}

bool has_definition(PyObject* function, PyObject* expected) {
  PyObject* const parts[] = {PyFunction_GET_CODE(function),
                             none_if_null(PyFunction_GET_DEFAULTS(function)),
                             none_if_null(PyFunction_GET_KW_DEFAULTS(function))};
  return are_same(parts, 3, expected);
}

// Handles a lookup that gave no value. An error that lookups commonly raise means that the value
// has changed. Any other error, such as a signal handler's, goes on to the caller.
bool is_absent_as_expected(PyObject* expected) {
  if (PyErr_Occurred()) {
    for (PyObject* kind : {PyExc_ImportError, PyExc_LookupError, PyExc_RuntimeError,
                           PyExc_TypeError, PyExc_ValueError}) {
      if (!PyErr_ExceptionMatches(kind)) continue;
      PyErr_Clear();
      return false;
    }
    if (!PyErr_ExceptionMatches(PyExc_AttributeError)) throw Raised();
    PyErr_Clear();
  }
  return expected == JITKIT_CALLBACK("MISSING");
}

inline bool matches(PyObject* value, PyObject* expected) {
  return value ? is_same(value, expected) : is_absent_as_expected(expected);
}

bool owned_result_matches(PyObject* value, PyObject* expected) {
  return value ? is_same(Ref::own(value), expected) : is_absent_as_expected(expected);
}

// The kinds of guard differ in their first letters.
inline bool still_holds(PyObject* guard) {
  PyObject* holder = PyTuple_GET_ITEM(guard, 1);
  PyObject* key = PyTuple_GET_ITEM(guard, 2);
  PyObject* expected = PyTuple_GET_ITEM(guard, 3);
  switch (PyBytes_AS_STRING(PyTuple_GET_ITEM(guard, 0))[0]) {
    case 'e':
      return matches(PyDict_GetItemWithError(holder, key), expected);
    case 'c':
      return matches(PyCell_GET(holder), expected);
    case 'a':
      return owned_result_matches(PyObject_GetAttr(holder, key), expected);
    case 'i':
      return has_items(holder, expected);
    case 'm':
      return matches(lookup(reinterpret_cast<PyTypeObject*>(holder)->tp_dict, key), expected);
    case 'f':
      return has_definition(holder, expected);
    default:
      return owned_result_matches(PyObject_CallNoArgs(holder), expected);
  }
}

bool all_hold(PyObject* guards) {
  const Ref kept = Ref::share(guards);
  for (Py_ssize_t i = 0, count = PyTuple_GET_SIZE(guards); i < count; ++i) {
    if (!still_holds(PyTuple_GET_ITEM(guards, i))) return false;
  }
  return true;
}

// Python changes a dict's version at every edit, but from 3.12 on that version is deprecated.
#if PY_VERSION_HEX < 0x030C0000
// Lists the words of memory that the guard depends on. A list's items come after its size and its
// address, so that they are read only while those are unchanged.
void add_words(std::vector<Word>& words, PyObject* guard) {
  const auto add = [&](const auto& word, auto value) {
    static_assert(sizeof word == sizeof(uintptr_t));
    if (words.empty() || words.back().address != &word) words.push_back({&word, uintptr_t(value)});
  };
  const auto add_version = [&](PyObject* dict) {
    const uint64_t& version = reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
    add(version, version);
  };
  PyObject *holder = PyTuple_GET_ITEM(guard, 1), *expected = PyTuple_GET_ITEM(guard, 3);
  if (PyDict_Check(holder)) {
    add_version(holder);
  } else if (PyList_Check(holder)) {
    const auto* list = reinterpret_cast<PyListObject*>(holder);
    const Py_ssize_t size = PyTuple_GET_SIZE(expected);
    add(list->ob_base.ob_size, size);
    if (size) add(list->ob_item, list->ob_item);
    for (Py_ssize_t i = 0; i < std::min(size, Py_SIZE(holder)); ++i) {
      add(list->ob_item[i], PyTuple_GET_ITEM(expected, i));
    }
  } else {
    add_version(reinterpret_cast<PyTypeObject*>(holder)->tp_dict);
  }
}
#endif

// Most kernels have only guards on dicts' entries, so that the dicts' versions can stand for them.
// Returns true if the guards are all of that kind and hold.
bool note_entries([[maybe_unused]] State& state, [[maybe_unused]] PyObject* guards) {
#if PY_VERSION_HEX < 0x030C0000
  PyObject** first = PySequence_Fast_ITEMS(guards);
  PyObject** last = first + PyTuple_GET_SIZE(guards);
  const bool all_are_entries = std::all_of(first, last, [](PyObject* guard) {
    PyObject* key = PyTuple_GET_ITEM(guard, 2);
    const bool is_name = PyUnicode_CheckExact(key) || PyBytes_CheckExact(key);
    return is_name && PyBytes_AS_STRING(PyTuple_GET_ITEM(guard, 0))[0] == 'e';
  });
  if (!all_are_entries || !std::all_of(first, last, still_holds)) return false;
  state.noted_words.clear();
  std::for_each(first, last, [&](PyObject* guard) { add_words(state.noted_words, guard); });
  state.noted_guards = Ref::share(guards);
  return true;
#else
  return false;
#endif
}

}  // namespace

bool check_group([[maybe_unused]] PyObject* noted, PyObject* guards) {
#if PY_VERSION_HEX < 0x030C0000
  const Ref kept = Ref::share(noted), kept_guards = Ref::share(guards);
  std::vector<Word> words;
  for_each(guards, [&](PyObject* guard) { add_words(words, guard); });
  if (!all_hold(guards)) return false;
  // The check may have run Python code, and that may have edited something.
  if (are_unchanged(words.data(), words.size())) {
    if (PyByteArray_Resize(noted, words.size() * sizeof(Word))) throw Raised();
    std::copy(words.begin(), words.end(), reinterpret_cast<Word*>(PyByteArray_AS_STRING(noted)));
  }
  return true;
#else
  return all_hold(guards);
#endif
}

void set_unguarded([[maybe_unused]] PyObject* group, PyObject* dict, PyObject* key,
                   PyObject* value) {
  const Ref old = Ref::share(lookup(dict, key));  // Freeing it may run code that edits the dict.
  if (old.get() == value) return;
#if PY_VERSION_HEX < 0x030C0000
  const uint64_t& version = reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
  const uint64_t before = version;
  if (PyDict_SetItem(dict, key, value)) throw Raised();
  PyObject* noted = PyTuple_GET_ITEM(group, 1);
  auto* words = reinterpret_cast<Word*>(PyByteArray_AS_STRING(noted));
  for (size_t i = 0; i < PyByteArray_GET_SIZE(noted) / sizeof(Word); ++i) {
    if (words[i].address == &version && words[i].value == before) words[i].value = version;
  }
#else
  if (PyDict_SetItem(dict, key, value)) throw Raised();
#endif
}

void check_captures(Provider* provider) {
  PyObject* guards = provider->guards;
  if (!guards || !PyTuple_GET_SIZE(guards)) return;
  State& state = *provider->state;
  if (state.noted_guards.get() == guards &&
      are_unchanged(state.noted_words.data(), state.noted_words.size())) {
    return;
  }
  if (note_entries(state, guards) || all_hold(guards)) return;
  Ref::own(PyObject_CallMethod(reinterpret_cast<PyObject*>(provider), "refresh", nullptr));
}

}  // namespace jitkit::python
