// Puts each operator of the simulated GPU on its stream: it is checked and run, or else captured.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "sim/ordering.h"

namespace jitkit::sim::work {

using Kernel = void(const c10::OperatorHandle&, c10::DispatchKeySet, c10::Stack*);

void submit(Kernel* kernel, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
            c10::Stack* stack);

// Makes a boxed kernel take part in the ordering check and in graphs.
template <Kernel* kKernel>
void on_stream(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  submit(kKernel, op, keys, stack);
}

// While one exists, this thread's operators are parts of another, and are only run.
class InsideOperator {
 public:
  InsideOperator() : was_inside_(std::exchange(is_inside, true)) {}
  ~InsideOperator() { is_inside = was_inside_; }

  static inline thread_local bool is_inside = false;

 private:
  const bool was_inside_;
};

// These raise jitkit's SanitizerError for a race.
void note_arguments(const ordering::Position& position, const c10::OperatorHandle& op,
                    c10::ArrayRef<c10::IValue> arguments);
void note_results(const ordering::Position& position, const c10::OperatorHandle& op,
                  c10::ArrayRef<c10::IValue> results);

}  // namespace jitkit::sim::work
