// The two ways in which a call fails. CUDA's own errors are statuses, for the host code to read.
// jitkit's errors go past it: they are raised in Python, or they end a program.
#pragma once

#include <exception>
#include <string>

#include "cudart/types.h"

namespace jitkit::cudart {

struct Kernel;
struct Plan;

// One of CUDA's errors. Only a refused launch has a reason, which is shown if nobody asks for the
// status.
struct Failure {
  int status;
  std::string reason = {};
};

inline void require(bool holds, Status status) {
  if (!holds) throw Failure{status};
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(Status status, const Parts&... parts) {
  throw Failure{status, text_of(parts...)};
}

// One of jitkit's errors in a kernel, whose name and source lines Python adds to the message.
struct KernelError : Error {
  KernelError(const Error& error, const Kernel& kernel, const Plan& plan)
      : Error(error), kernel(kernel), plan(plan) {}
  const Kernel& kernel;
  const Plan& plan;
};

// Makes a status this thread's last error, and returns it.
int note(int status);

// Returns the status that a failed kernel has left for good, or zero.
int earlier_failure();
// Throws the error that is waiting to be raised, if there is one and this thread can raise it.
void throw_postponed();

// Raises one of jitkit's errors in the Python caller, or ends the program. Where that is not
// possible at once, it is done as soon as it is, and a status is returned meanwhile.
int report(std::exception_ptr error);

// Marks a scope that an exception cannot leave, such as a call that destructors make.
struct NoUnwinding {
  explicit NoUnwinding(bool applies = true) : applies(applies) { depth += applies; }
  ~NoUnwinding() { depth -= applies; }
  const bool applies;
  static inline thread_local int depth = 0;
};

// Calls a program's main(), and returns its status or that of its call of exit(). One of jitkit's
// errors ends it too, and is printed.
int run_main(int (*main)(int, char**, char**), int count, char** arguments);
void set_program(bool is_running);
bool is_program();

// In a program, a kernel's failed assertion is printed, and fails each later call as CUDA's does.
void note_failed_kernel(const KernelError& error);
void forget_failed_kernel();

}  // namespace jitkit::cudart
