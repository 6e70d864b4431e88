/* Runs the bundle that 06_shipping.py exports: serve BUNDLE cpu|cuda INPUT OUTPUT */
#include <dlfcn.h>
#include <jitkit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 100000 };

static void require(int holds, const char* message) {
  if (holds) return;
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(jitkit_status status) { require(status == JITKIT_OK, jitkit_last_error()); }

/* Your program has its own GPU memory. This one asks the driver, so that it builds without CUDA. */
#define CUDA(name, types, ...)                                        \
  do {                                                                \
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);                  \
    require(driver != NULL, "there is no NVIDIA driver");             \
    require(!((int(*) types)dlsym(driver, name))(__VA_ARGS__), name); \
  } while (0)

static void run(const char* path, int device_type, float* x_data, double* y_data) {
  jitkit_bundle* bundle;
  jitkit_kernel *rescale, *polynomial;
  check(jitkit_open(path, &bundle));
  check(jitkit_get_kernel(bundle, "rescale", &rescale));
  check(jitkit_get_kernel(bundle, "polynomial", &polynomial));

  jitkit_arg terms[] = {jitkit_int(1), jitkit_int(-2), jitkit_float(0.5)};
  check(jitkit_set_constant(polynomial, JITKIT_EVERY_DEVICE, 0, "terms", jitkit_tuple(terms, 3)));

  /* A DLTensor would do as well. */
  const int64_t shape[] = {N};
  jitkit_dltensor x = {x_data, {device_type, 0}, 1, {JITKIT_DTYPE_FLOAT, 32, 1}, shape, NULL, 0};
  jitkit_dltensor y = {y_data, {device_type, 0}, 1, {JITKIT_DTYPE_FLOAT, 64, 1}, shape, NULL, 0};

  /* The bundle knows the tuned BLOCK, the grids and each scalar's type. */
  jitkit_arg first[] = {jitkit_tensor(&x),  jitkit_tensor(&y), jitkit_int(N),
                        jitkit_float(0.75), jitkit_float(0.1), jitkit_bool(1)};
  check(jitkit_launch(rescale, first, 6, NULL));
  jitkit_arg second[] = {jitkit_tensor(&y), jitkit_int(N), jitkit_float(1.5), jitkit_float(4.1),
                         jitkit_bool(1)};
  check(jitkit_launch(polynomial, second, 5, NULL));

  /* A call that fits no variant launches nothing, and says why. */
  first[0] = jitkit_tensor(&y);
  require(jitkit_launch(rescale, first, 6, NULL) == JITKIT_ERROR_NO_VARIANT, "it should not fit");
  printf("As expected: %s\n", jitkit_last_error());

  if (device_type == JITKIT_CUDA) CUDA("cuStreamSynchronize", (void*), NULL);
  jitkit_close(bundle);
}

static void run_on_gpu(const char* path, float* x, double* y) {
  void *context, *gpu_x, *gpu_y;
  CUDA("cuInit", (unsigned), 0);
  CUDA("cuDevicePrimaryCtxRetain", (void**, int), &context, 0);
  CUDA("cuCtxSetCurrent", (void*), context);
  CUDA("cuMemAlloc_v2", (void**, size_t), &gpu_x, N * sizeof *x);
  CUDA("cuMemAlloc_v2", (void**, size_t), &gpu_y, N * sizeof *y);
  CUDA("cuMemcpy", (void*, void*, size_t), gpu_x, x, N * sizeof *x);
  run(path, JITKIT_CUDA, gpu_x, gpu_y);
  CUDA("cuMemcpy", (void*, void*, size_t), y, gpu_y, N * sizeof *y);
  CUDA("cuMemFree_v2", (void*), gpu_x);
  CUDA("cuMemFree_v2", (void*), gpu_y);
}

int main(int count, char** words) {
  /* Triton's variant was built for tensors on 16-byte boundaries, as torch's are. */
  static _Alignas(16) float x[N];
  static _Alignas(16) double y[N];
  require(count == 5, "usage: serve BUNDLE cpu|cuda INPUT OUTPUT");
  FILE* input = fopen(words[3], "rb");
  require(input && fread(x, sizeof x, 1, input) && !fclose(input), "cannot read the input");
  if (strcmp(words[2], "cuda") == 0) {
    run_on_gpu(words[1], x, y);
  } else {
    run(words[1], JITKIT_CPU, x, y);
  }
  FILE* output = fopen(words[4], "wb");
  require(output && fwrite(y, sizeof y, 1, output) && !fclose(output), "cannot write the output");
  return 0;
}
