// Times allocate and free pairs through the pool's C entry points.
#include <cstddef>
#include <ctime>

// The thread's own time, which leaves out the turns of other processes.
static double now() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

extern "C" double seconds_per_pair(void* (*allocate)(void*, size_t), void (*free)(void*, void*),
                                   void* pool, const size_t* sizes, size_t count) {
  const double start = now();
  for (size_t i = 0; i < count; ++i) free(pool, allocate(pool, sizes[i]));
  return (now() - start) / count;
}
