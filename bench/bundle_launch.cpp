// Loops for bench/bundle.py. Each builds its arguments afresh, as a caller would.
#include <cuda.h>
#include <dlfcn.h>
#include <jitkit.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr int kMostArguments = 32;

template <class Action>
double microseconds(int repeats, Action action) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) {
    if (const int error = action()) {
      std::fprintf(stderr, "error %d %s\n", error, jitkit_last_error());
      std::exit(1);
    }
  }
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
  return taken.count() / repeats;
}

}  // namespace

// `values` holds the addresses of `tensors` float32 vectors, and then integers, their length first.
struct Case {
  const int64_t* values;
  int tensors, count;
  void* stream;
};

extern "C" double time_driver(const Case* given, CUfunction function, int repeats) {
  const auto launch = reinterpret_cast<decltype(&cuLaunchKernelEx)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernelEx"));
  return microseconds(repeats, [&] {
    int64_t values[kMostArguments];
    void* addresses[kMostArguments];
    for (int i = 0; i < given->count + 2; ++i) {  // Triton's end with two null pointers
      values[i] = i < given->count ? given->values[i] : 0;
      addresses[i] = values + i;
    }
    const unsigned blocks = (values[given->tensors] + 127) / 128;
    const CUlaunchConfig config{blocks, 1, 1, 128, 1, 1, 0, CUstream(given->stream), nullptr, 0};
    return launch(&config, function, addresses, nullptr);
  });
}

extern "C" double time_runtime(const Case* given, jitkit_kernel* kernel, int repeats) {
  const int64_t *length = given->values + given->tensors, step = 1;
  return microseconds(repeats, [&] {
    jitkit_dltensor tensors[kMostArguments];
    jitkit_arg args[kMostArguments];
    for (int i = 0; i < given->tensors; ++i) {
      void* data = reinterpret_cast<void*>(given->values[i]);
      tensors[i] = {data, {JITKIT_CUDA, 0}, 1, {JITKIT_DTYPE_FLOAT, 32, 1}, length, &step, 0};
      args[i] = jitkit_tensor(tensors + i);
    }
    for (int i = given->tensors; i < given->count; ++i) args[i] = jitkit_int(given->values[i]);
    return jitkit_launch(kernel, args, given->count, given->stream);
  });
}

extern "C" double time_opening(const char* path, int gets_all) {
  return microseconds(1, [&] {
    jitkit_bundle* bundle;
    jitkit_kernel* kernel;
    jitkit_status status = jitkit_open(path, &bundle);
    for (size_t i = 0; !status && gets_all && jitkit_kernel_name(bundle, i); ++i) {
      status = jitkit_get_kernel(bundle, jitkit_kernel_name(bundle, i), &kernel);
    }
    jitkit_close(bundle);
    return status;
  });
}
