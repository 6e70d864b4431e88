// The native half of a provider: a kernel's signature, and its table of variants.
// jitkit/launcher/provider.py has the methods that the launcher calls when that table misses.
#pragma once

#include "bundle/kernel.h"
#include "python/call.h"
#include "python/guards.h"

namespace jitkit::python {

struct State {
  State(PyObject* source, PyObject* stored, PyObject* stored_presets);

  const Signature signature;
  Interner interner;
  // It holds PlanObjects, and for a tuned kernel also the Choice for each tuning key.
  std::unique_ptr<Table<Ref>> table = std::make_unique<Table<Ref>>();
  uint64_t epoch = 0;  // It counts the times that the table was emptied.

  // While these words are unchanged, those guards of the provider's still hold.
  Ref noted_guards;
  std::vector<Word> noted_words;

  // A bundle's kernel picks its variant natively. Other providers have none of these.
  const Ref stored_owner, stored_presets;
  bundle::Kernel* const stored;
};

struct Provider {
  PyObject_HEAD
  State* state;
  PyObject* guards;  // They watch the captured values that the table's variants were built from.
};

inline State& state_of(Provider* provider) {
  if (!provider->state) fail(Fault::argument, "make kernels with jk.kernel or jk.from_source.");
  return *provider->state;
}

// A jitkit.launcher.plan.Plan, with its fields read once. They are borrowed from `plan`.
struct PlanObject {
  PyObject_HEAD
  PyObject* plan;
  const Variant* variant;
  PyObject* grid;    // It is null if the plan has none.
  PyObject* tables;  // It maps a launch's own constants to its whole table.
  bool always_needs_table;
};

Ref read_plan(PyObject* plan);

// Tells jk.bench where a callable does its work, whatever other threads launch meanwhile.
struct LastLaunch {
  Device device;
  void* stream;
};
inline thread_local LastLaunch last_launch{};

extern PyTypeObject provider_type, launchable_type, plan_type;

// Launches a kernel. `presets` are pairs of a keyword's target and its value, and may be null.
// A graph passes `writable`, a tuple of the only tensors that the launch may write.
// `launched`, if given, receives the PlanObject that was run.
PyObject* dispatch(Provider* provider, PyObject* grid, PyObject* presets, PyObject* const* args,
                   size_t nargsf, PyObject* keywords, PyObject* writable = nullptr,
                   Ref* launched = nullptr);

// Lets the provider put the kernel's name, and the user's own lines, into the error that is set.
void explain(Provider* provider, PyObject* found);

// Tells the provider if a captured value has changed, so that it drops its variants.
void check_captures(Provider* provider);

// Reads the compile-time values of a call of a bundle's kernel.
void describe_fixed(Provider* provider, Call& call, bundle::FixedValues& fixed);

}  // namespace jitkit::python
