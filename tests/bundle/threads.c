/* threads BUNDLE DEVICE_TYPE: many threads use the format-1 bundle at once, from its first use on.
 * On the CPU they check their results. */
#include <jitkit.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 6, ROUNDS = 40, MOST = 4096 };

static const char* path;
static int device_type;
static jitkit_bundle* shared;
static pthread_barrier_t start;

#define REQUIRE(holds) \
  if (!(holds)) fprintf(stderr, "line %d: %s\n", __LINE__, jitkit_last_error()), exit(1)

static jitkit_dltensor view(float* data, const int64_t* count, int device) {
  jitkit_dltensor tensor = {
      data, {device_type, device}, 1, {JITKIT_DTYPE_FLOAT, 32, 1}, count, NULL, 0};
  return tensor;
}

static void ramp(jitkit_bundle* bundle, int device, int64_t n) {
  _Alignas(16) float out[MOST];
  jitkit_kernel* kernel;
  REQUIRE(!jitkit_get_kernel(bundle, "ramp", &kernel));
  jitkit_dltensor tensor = view(out, &n, device);
  jitkit_arg line[] = {jitkit_float(2), jitkit_int(3)};
  jitkit_arg args[] = {jitkit_tensor(&tensor), jitkit_int(n), jitkit_tuple(line, 2)};
  int64_t block;
  REQUIRE(!jitkit_get_tuned(kernel, args, 3, "BLOCK", &block));
  REQUIRE(!jitkit_launch(kernel, args, 3, NULL));
  for (int i = 0; device_type == JITKIT_CPU && i < n; ++i) REQUIRE(out[i] == 2 * i + 3.5 + block);
}

/* Others set `scale` meanwhile, so it is 2 or 3, and one launch must see one value. */
static void exchange(int device, int number) {
  float x[MOST];
  const int64_t count = MOST;
  for (int i = 0; i < MOST; ++i) x[i] = 1;
  struct {
    int count;
    double weight;
  } pair = {0, 0};
  jitkit_kernel* kernel;
  REQUIRE(!jitkit_get_kernel(shared, "exchange", &kernel));
  REQUIRE(
      !jitkit_set_constant(kernel, JITKIT_EVERY_DEVICE, 0, "scale", jitkit_int(2 + number % 2)));
  jitkit_dltensor tensor = view(x, &count, device);
  jitkit_arg ends[] = {jitkit_int(10 * number), jitkit_int(10 * number)};
  jitkit_arg args[] = {jitkit_tensor(&tensor), jitkit_int(64), jitkit_record(&pair, sizeof pair),
                       jitkit_constant("ends", jitkit_tuple(ends, 2))};
  REQUIRE(!jitkit_launch(kernel, args, 4, NULL));
  if (device_type == JITKIT_CPU) {
    REQUIRE(x[0] == 10 * number + 2 || x[0] == 10 * number + 3);
    for (int i = 0; i < MOST; ++i) REQUIRE(x[i] == x[0]);
  }
  REQUIRE(!jitkit_launch(kernel, args, 3, NULL));
  args[1] = jitkit_int(1); /* the kernel's assertion fails in every worker */
  REQUIRE(jitkit_launch(kernel, args, 3, NULL) ==
          (device_type == JITKIT_CPU ? JITKIT_ERROR_LAUNCH : JITKIT_OK));
}

static void* work(void* argument) {
  const int number = (int)(intptr_t)argument, device = number % 2;
  char name[32];
  snprintf(name, sizeof name, "absent %d", number);
  pthread_barrier_wait(&start);
  for (int round = 0; round < ROUNDS; ++round) {
    jitkit_kernel* kernel;
    REQUIRE(jitkit_get_kernel(shared, name, &kernel) == JITKIT_ERROR_NOT_FOUND && !kernel);
    ramp(shared, device, 9 + (round * 101 + number) % (MOST - 9));
    REQUIRE(strstr(jitkit_last_error(), name)); /* no other thread's has replaced it */
    exchange(device, number);
    if (round % 10) continue;
    jitkit_bundle* own;
    REQUIRE(!jitkit_open(path, &own));
    ramp(own, device, 100);
    jitkit_close(own);
  }
  return NULL;
}

int main(int count, char** words) {
  REQUIRE(count == 3);
  path = words[1];
  device_type = atoi(words[2]);
  REQUIRE(!jitkit_open(path, &shared));
  pthread_t threads[THREADS];
  pthread_barrier_init(&start, NULL, THREADS);
  for (intptr_t i = 0; i < THREADS; ++i)
    REQUIRE(!pthread_create(threads + i, NULL, work, (void*)i));
  for (int i = 0; i < THREADS; ++i) pthread_join(threads[i], NULL);
  jitkit_close(shared);
  puts("done");
  return 0;
}
