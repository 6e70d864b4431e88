#include "cudart/failures.h"

#include <unistd.h>

#include <atomic>
#include <csetjmp>
#include <mutex>
#include <utility>

#include "cudart/calls.h"
#include "cudart/escaping.h"
#include "cudart/python.h"
#include "cudart/refusals.h"

namespace jitkit::cudart {
namespace {

// These are never destroyed, because a library's static destructors may still make calls.
std::mutex& failures_mutex = *new std::mutex;
std::exception_ptr& postponed = *new std::exception_ptr;
std::atomic<bool> has_postponed = false, is_running_program = false;
std::atomic<int> sticky_status = 0;
std::atomic<bool> is_sticky_unseen = false;

thread_local int last_error = 0;
thread_local std::jmp_buf* end_of_main = nullptr;
int exit_status = 0;
std::exception_ptr& fatal_error = *new std::exception_ptr;

std::exception_ptr take_postponed() {
  const std::lock_guard lock(failures_mutex);
  has_postponed = false;
  return std::exchange(postponed, nullptr);
}

// Python's main thread raises the error as soon as it runs, unless a call raises it first.
void postpone(std::exception_ptr error) {
  {
    const std::lock_guard lock(failures_mutex);
    if (postponed) return;  // The first error is the cause, and is raised.
    postponed = std::move(error);
    has_postponed = true;
  }
  python::raise_soon(take_postponed);
}

// An exception would end the process from a thread that the host code started, or a destructor.
bool can_throw() {
  return python::is_its_thread() && !NoUnwinding::depth && !std::uncaught_exceptions();
}

std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    return thrown.what();
  }
}

// Carries an error through the host code. If that catches it, the error is raised all the same.
class Escaping final : public pybind11::builtin_exception {
 public:
  explicit Escaping(std::exception_ptr error)
      : builtin_exception(message_of(error)), cargo_(new Cargo{std::move(error)}) {}

  void set_error() const override { python::set_exception(std::exchange(cargo_->error, nullptr)); }

 private:
  struct Cargo {
    ~Cargo() {
      if (error && !python::replace_exception(error)) postpone(error);
    }
    std::exception_ptr error;
  };
  std::shared_ptr<Cargo> cargo_;
};

int read_last_error(bool clears) {
  if (const int status = sticky_status) {
    is_sticky_unseen = false;
    return status;
  }
  if (refusals::was_reported()) last_error = 0;  // The next launcher is not to blame.
  const int own = clears ? std::exchange(last_error, 0) : last_error;
  if (own) refusals::take_own();
  if (!machine().is_real) return own;
  static const auto get = reinterpret_cast<int (*)()>(real_function("cudaGetLastError"));
  if (clears) {
    const int real = get();
    return own ? own : real;
  }
  return own ? own : last_error = get();
}

// NVIDIA's library has these texts, and needs no driver for them.
const char* describe_status(const char* function, int status) {
  if (status && status == last_error) refusals::take_own();
  return reinterpret_cast<const char* (*)(int)>(real_function(function))(status);
}

int ask_for_last_error(bool clears) {
  int status = 0;
  const int failure = guarded([&] { status = read_last_error(clears); });
  return failure ? failure : status;
}

}  // namespace

int note(int status) {
  if (!status || status == kNotReady) return status;
  refusals::was_reported();  // This status is new, and must not be cleared for that refusal.
  last_error = status;
  return status;
}

void throw_postponed() {
  if (!has_postponed || !can_throw()) return;
  if (const std::exception_ptr error = take_postponed()) std::rethrow_exception(error);
}

int earlier_failure() {
  const int status = sticky_status;
  if (status) is_sticky_unseen = false;
  return status;
}

int report(std::exception_ptr error) {
  if (!python::is_alive()) return kCudartUnloading;
  if (is_program()) {
    // What follows a refused launch is likely to be its consequence.
    if (const std::exception_ptr refusal = refusals::take_own()) python::print(refusal);
    if (end_of_main && !NoUnwinding::depth) {
      fatal_error = std::move(error);
      std::longjmp(*end_of_main, 1);  // Like exit(), this runs no destructors of the program's.
    }
    python::print(error);
    _exit(EXIT_FAILURE);
  }
  if (can_throw()) throw Escaping(std::move(error));
  postpone(std::move(error));
  return note(kUnknown);
}

void set_program(bool is_running) { is_running_program = is_running; }
bool is_program() { return is_running_program; }

int run_main(int (*main)(int, char**, char**), int count, char** arguments) {
  std::jmp_buf end;
  end_of_main = &end;
  exit_status = 0;
  if (!setjmp(end)) exit_status = main(count, arguments, environ);
  end_of_main = nullptr;
  std::fflush(nullptr);
  last_error = 0;
  bool has_failed = sticky_status.exchange(0) && is_sticky_unseen;
  for (auto error : {std::exchange(fatal_error, nullptr), take_postponed()}) {
    if (error && python::print(error)) has_failed = true;
  }
  while (const std::exception_ptr refusal = refusals::take_any()) {
    if (python::print(refusal)) has_failed = true;
  }
  return exit_status ? exit_status : has_failed;
}

void note_failed_kernel(const KernelError& error) {
  python::print(std::make_exception_ptr(error));
  is_sticky_unseen = true;
  sticky_status = error.is_assertion ? kAssert : kLaunchFailure;
}

void forget_failed_kernel() {
  if (!is_sticky_unseen) sticky_status = 0;
}

extern "C" [[gnu::visibility("default")]] bool jitkit_set_python_error() {
  try {
    throw;
  } catch (const Escaping& error) {
    error.set_error();
    return true;
  } catch (...) {
    return false;
  }
}

JITKIT_CALL(cudaGetLastError) { return ask_for_last_error(true); }
JITKIT_CALL(cudaPeekAtLastError) { return ask_for_last_error(false); }

JITKIT_WRAP(const char*, cudaGetErrorName, int status) { return describe_status(__func__, status); }

JITKIT_WRAP(const char*, cudaGetErrorString, int status) {
  return describe_status(__func__, status);
}

// Returning to Python lets it report what the program has not asked about, and a profile.
JITKIT_WRAP(void, exit, int status) {
  if (!end_of_main || NoUnwinding::depth) std::exit(status);
  exit_status = status;
  std::longjmp(*end_of_main, 1);
}

}  // namespace jitkit::cudart
