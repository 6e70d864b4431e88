// The table of functions that compiled kernels import, with those for printf, failure and time.
#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "drivers/cpu/cpu.h"

namespace {

template <class T>
T next_value(const char*& cursor) {
  cursor += -uintptr_t(cursor) & (alignof(T) - 1);
  T value;
  std::memcpy(&value, cursor, sizeof value);
  cursor += sizeof value;
  return value;
}

void print_value(std::string conversion, const char*& cursor) {
  for (size_t star; (star = conversion.find('*')) != std::string::npos;) {
    conversion.replace(star, 1, std::to_string(next_value<int>(cursor)));
  }
  const char* format = conversion.c_str();
  if (std::strchr("fFeEgGaA", conversion.back())) {
    std::printf(format, next_value<double>(cursor));
  } else if (conversion.find_first_of("sp") != std::string::npos) {
    std::printf(format, next_value<const char*>(cursor));
  } else if (conversion.find_first_of("lzjt") != std::string::npos) {
    std::printf(format, next_value<long long>(cursor));
  } else {
    std::printf(format, next_value<int>(cursor));
  }
}

void fail_launch(const jitkit::CpuLaunch* launch, const char* format, va_list values,
                 bool is_assertion) {
  char message[2048];
  std::vsnprintf(message, sizeof message, format, values);
  static_cast<jitkit::cpu::Run*>(const_cast<jitkit::CpuLaunch*>(launch))
      ->fail(message, is_assertion);
}

}  // namespace

void jitkit_fail(const jitkit::CpuLaunch* launch, const char* format, ...) {
  va_list values;
  va_start(values, format);
  fail_launch(launch, format, values, false);
  va_end(values);
}

void jitkit_fail_assertion(const jitkit::CpuLaunch* launch, const char* format, ...) {
  va_list values;
  va_start(values, format);
  fail_launch(launch, format, values, true);
  va_end(values);
}

int32_t jitkit_vprintf(const char* format, const void* arguments) {
  const char* cursor = static_cast<const char*>(arguments);
  int32_t count = 0;
  flockfile(stdout);
  while (*format) {
    const size_t flags = *format == '%' ? std::strspn(format + 1, "-+ #*0123456789.hlzjt") : 0;
    const char type = *format == '%' ? format[flags + 1] : '\0';
    if (type && std::strchr("cdiouxXpsfFeEgGaA", type)) {
      print_value(std::string(format, flags + 2), cursor);
      format += flags + 2;
      ++count;
    } else {
      std::putchar(*format);
      format += type == '%' ? flags + 2 : 1;
    }
  }
  std::fflush(stdout);
  funlockfile(stdout);
  return count;
}

uint64_t jitkit_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::map<std::string, uintptr_t> jitkit::cpu::helpers() {
  return {
      {"jitkit_fail", uintptr_t(jitkit_fail)},
      {"jitkit_fail_assertion", uintptr_t(jitkit_fail_assertion)},
      {"jitkit_vprintf", uintptr_t(jitkit_vprintf)},
      {"jitkit_nanoseconds", uintptr_t(jitkit_nanoseconds)},
      {"jitkit_spin", uintptr_t(jitkit_spin)},
      {"jitkit_rounded_float", uintptr_t(jitkit_rounded_float)},
      {"jitkit_rounded_double", uintptr_t(jitkit_rounded_double)},
      {"jitkit_mbarrier", uintptr_t(jitkit_mbarrier)},
      {"jitkit_bulk_copy", uintptr_t(jitkit_bulk_copy)},
      {"jitkit_wgmma", uintptr_t(jitkit_wgmma)},
      {"jitkit_replace_in_map", uintptr_t(jitkit_replace_in_map)},
      {"jitkit_schedule_start", uintptr_t(jitkit_schedule_start)},
      {"jitkit_schedule_next", uintptr_t(jitkit_schedule_next)},
      {"jitkit_wait_spin", uintptr_t(jitkit_wait_spin)},
      {"jitkit_wait_mbarrier", uintptr_t(jitkit_wait_mbarrier)},
      {"jitkit_wait_cluster", uintptr_t(jitkit_wait_cluster)},
      {"jitkit_wait_barrier", uintptr_t(jitkit_wait_barrier)},
      {"jitkit_wait_peers", uintptr_t(jitkit_wait_peers)},
  };
}
