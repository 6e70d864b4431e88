// Each case checks what CUDA's documentation says of some calls. Those in `bugs` are planted.
#include <cuda.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#define CHECK(condition) \
  if (!(condition)) printf("line %d: %s\n", __LINE__, #condition), exit(99)
#define OK(call) CHECK(!(call))

__device__ int counter = 5;
__device__ int* cursor = &counter;
__managed__ int total;
namespace tables {
static __constant__ int steps[2] = {1, 2};
}

struct Rows {
  int at;
  int* rows[2];
};

__global__ void __launch_bounds__(64) fill(int* out, int value) { out[threadIdx.x] = value; }
__global__ void add(Rows to, int value) {
  assert(value >= 0);
  if (to.at < 0) __trap();
  to.rows[1][to.at] += value;
}
__device__ int calls() {
  static int count;
  return ++count;
}
__global__ void count() { total += counter += tables::steps[1] + 0 * calls(); }
__global__ void report(int* out) { out[0] = *cursor, out[1] = calls(); }
__global__ void tile(int* out) {
  __shared__ int fixed[256];
  extern __shared__ int dynamic[];
  dynamic[20000] = fixed[*out] = 3;
  __syncthreads();
  *out = dynamic[20000] + fixed[0];
}
struct Unlike {
#ifdef __CUDA_ARCH__
  int device_only;
#endif
  int both;
};
__global__ void unlike(Unlike) {}

struct Shape {
  __device__ virtual int thread() { return threadIdx.y; }
};
__global__ void make(Shape* shape) { new (shape) Shape; }
__global__ void use(Shape* shape, int* out) { *out = shape->thread(); }

int* zeros(size_t length) {
  int* memory;
  OK(cudaMalloc(&memory, 4 * length));
  OK(cudaMemset(memory, 0, 4 * length));
  return memory;
}

int read(const int* address) {
  int value;
  OK(cudaMemcpy(&value, address, 4, cudaMemcpyDeviceToHost));
  return value;
}

void devices() {
  cudaDeviceProp properties;
  int value;
  OK(cudaGetDeviceProperties(&properties, 1));
  CHECK(strstr(properties.name, "A100") && properties.totalGlobalMem == 80ull << 30);
  CHECK(properties.major == 8 && properties.multiProcessorCount == 108);
  CHECK(properties.maxGridSize[1] == 65535 && properties.sharedMemPerBlockOptin == 163 * 1024);
  OK(cudaDeviceGetAttribute(&value, cudaDevAttrMaxThreadsPerMultiProcessor, 0));
  CHECK(value == 2048);
  CHECK(cudaSetDevice(2) == cudaErrorInvalidDevice);
  CHECK(cudaPeekAtLastError() == cudaErrorInvalidDevice);
  CHECK(!strcmp(cudaGetErrorName(cudaGetLastError()), "cudaErrorInvalidDevice"));
  OK(cudaGetLastError());
  int* first = zeros(1);
  OK(cudaSetDevice(1));
  OK(cudaDeviceEnablePeerAccess(0, 0));
  fill<<<1, 1>>>(first, 4);
  CHECK(read(first) == 4);
  OK(cudaDeviceDisablePeerAccess(0));
}

void memory() {
  int rows[3][2] = {{1, 2}, {3, 4}, {5, 6}}, back[3][2], *pitched, *managed, *pinned;
  size_t pitch, before, after, all;
  OK(cudaMemGetInfo(&before, &all));
  OK(cudaMallocPitch(&pitched, &pitch, 8, 3));
  OK(cudaMemGetInfo(&after, &all));
  CHECK(pitch == 512 && before - after == 3 * pitch);
  OK(cudaMemcpy2D(pitched, pitch, rows, 8, 8, 3, cudaMemcpyHostToDevice));
  OK(cudaMemset2D(pitched + 1, pitch, 0, 4, 2));
  OK(cudaMemcpy2D(back, 8, pitched, pitch, 8, 3, cudaMemcpyDeviceToHost));
  CHECK(back[1][0] == 3 && back[1][1] == 0 && back[2][1] == 6);
  CHECK(cudaMemcpy2D(back, 4, pitched, pitch, 8, 3, cudaMemcpyDefault) == cudaErrorInvalidPitchValue);

  cudaMemcpy3DParms box{};
  box.extent = make_cudaExtent(4, 1, 3);
  OK(cudaMalloc3D(&box.dstPtr, box.extent));
  box.srcPtr = make_cudaPitchedPtr(rows, 8, 8, 1);
  box.srcPos.x = 4;
  box.kind = cudaMemcpyHostToDevice;
  OK(cudaMemcpy3D(&box));
  CHECK(read((int*)box.dstPtr.ptr + 2 * box.dstPtr.pitch / 4) == 6);

  OK(cudaMallocManaged(&managed, 4));
  OK(cudaMallocHost(&pinned, 4));
  OK(cudaHostRegister(back, sizeof back, 0));
  for (int* each : {managed, pinned, back[0]}) fill<<<1, 1>>>(each, 7);
  OK(cudaDeviceSynchronize());
  CHECK(*managed == 7 && *pinned == 7 && back[0][0] == 7);
  OK(cudaHostUnregister(back));
  cudaPointerAttributes attributes;
  OK(cudaPointerGetAttributes(&attributes, managed));
  CHECK(attributes.type == cudaMemoryTypeManaged);
  OK(cudaPointerGetAttributes(&attributes, back));
  CHECK(attributes.type == cudaMemoryTypeUnregistered);
  CHECK(cudaMalloc(&pitched, 81ull << 30) == cudaErrorMemoryAllocation);
  OK(cudaFreeHost(pinned));
}

void symbols() {
  int *out = zeros(2), *address, value = 10;
  count<<<1, 1>>>();
  OK(cudaMemcpyToSymbol(tables::steps, &value, 4, 4));
  count<<<1, 1>>>();
  report<<<1, 1>>>(out);
  CHECK(read(out) == 17 && read(out + 1) == 3 && total == 7 + 17);
  OK(cudaGetSymbolAddress((void**)&address, counter));
  fill<<<1, 1>>>(address, 1);
  OK(cudaMemcpyToSymbolAsync(tables::steps, out, 4, 4, cudaMemcpyDeviceToDevice));
  count<<<1, 1>>>();
  OK(cudaMemcpyFromSymbol(&value, counter, 4));
  CHECK(value == 18);
  CHECK(cudaMemcpyToSymbol(value, &value, 4) == cudaErrorInvalidSymbol);
  OK(cudaSetDevice(1));
  OK(cudaMemcpyFromSymbol(&value, counter, 4));
  CHECK(value == 5);
}

void launches() {
  int *out = zeros(2), value = 9, blocks;
  const auto inner = [&] { return fill<<<1, 2>>>(out, 1), 2; };
  fill<<<1, 1>>>(out, inner());
  CHECK(read(out) == 2 && read(out + 1) == 1);
  void* arguments[] = {&out, &value};
  OK(cudaLaunchKernel(fill, 1, 1, arguments));
  CHECK(read(out) == 9);
  std::thread([&] { fill<<<1, 1>>>(out, 0); }).join();

  fill<<<1, 1025>>>(out, 1);
  CHECK(cudaGetLastError() == cudaErrorInvalidConfiguration);
  fill<<<dim3(1, 65536), 1>>>(out, 1);
  CHECK(cudaGetLastError() == cudaErrorInvalidConfiguration);
  fill<<<1, 65>>>(out, 1);
  CHECK(cudaGetLastError() == cudaErrorInvalidValue);
  CHECK(cudaLaunchKernel(read, 1, 1, arguments) == cudaErrorInvalidDeviceFunction);
  CHECK(cudaLaunchCooperativeKernel(fill, 108 * 32 + 1, 1, arguments) ==
        cudaErrorCooperativeLaunchTooLarge);
  CHECK(cudaGetLastError() && read(out) == 0);

  constexpr int kShared = 100 * 1024;
  constexpr auto kOptIn = cudaFuncAttributeMaxDynamicSharedMemorySize;
  tile<<<1, 1, kShared>>>(out);
  CHECK(cudaGetLastError() == cudaErrorInvalidValue);
  CHECK(cudaFuncSetAttribute(tile, kOptIn, 163 * 1024) == cudaErrorInvalidValue);
  OK(cudaFuncSetAttribute(tile, kOptIn, kShared));
  cudaLaunchConfig_t config{1, 1, kShared};
  OK(cudaLaunchKernelEx(&config, tile, out));
  CHECK(read(out) == 6);
  cudaFuncAttributes attributes;
  OK(cudaFuncGetAttributes(&attributes, tile));
  CHECK(attributes.sharedSizeBytes == 1024 && attributes.maxDynamicSharedSizeBytes == kShared);
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, tile, 256, 50 * 1024));
  CHECK(blocks == 3);
  OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &value, fill));
  CHECK(value == 64 && blocks == 108 * 32);
}

void graphs() {
  int *out = zeros(1), replays = 0;
  cudaStream_t main, side;
  cudaEvent_t event, unused;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  float milliseconds;
  OK(cudaStreamCreate(&main) || cudaStreamCreate(&side));
  OK(cudaEventCreate(&event) || cudaEventCreate(&unused));
  for (const bool joins : {false, true}) {
    OK(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
    OK(cudaEventRecord(event, main) || cudaStreamWaitEvent(side, event));
    add<<<1, 1, 0, side>>>({0, {nullptr, out}}, 2);
    OK(cudaLaunchHostFunc(side, [](void* count) { ++*(int*)count; }, &replays));
    if (joins) OK(cudaEventRecord(event, side) || cudaStreamWaitEvent(main, event));
    CHECK(cudaStreamEndCapture(main, &graph) == (joins ? 0 : cudaErrorStreamCaptureUnjoined));
  }
  CHECK(read(out) == 0);
  OK(cudaGraphInstantiate(&executable, graph) || cudaGraphDestroy(graph));
  OK(cudaGraphLaunch(executable, main) || cudaGraphLaunch(executable, side));
  CHECK(read(out) == 4 && replays == 2);

  OK(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
  CHECK(cudaStreamSynchronize(main) == cudaErrorStreamCaptureUnsupported);
  CHECK(cudaStreamEndCapture(main, &graph) == cudaErrorStreamCaptureInvalidated);
  OK(cudaEventRecord(event) || cudaEventElapsedTime(&milliseconds, event, event));
  CHECK(cudaEventElapsedTime(&milliseconds, event, unused) == cudaErrorInvalidResourceHandle);
  OK(cudaStreamDestroy(side));
  CHECK(cudaStreamSynchronize(side) == cudaErrorInvalidResourceHandle);
}

// One node of each kind. Each depends on the one before, and the result shows their order.
void nodes() {
  int *out = zeros(4), first = 5, value = 2, seen[2] = {}, sum = 0;
  cudaGraph_t graph, clone;
  cudaGraphNode_t last, kernel, listed[7];
  cudaGraphExec_t executable;
  OK(cudaGraphCreate(&graph, 0));
  cudaMemsetParams ones{out, 0, 1, 4, 4, 1};
  OK(cudaGraphAddMemsetNode(&last, graph, nullptr, 0, &ones));
  OK(cudaGraphAddMemcpyNode1D(&last, graph, &last, 1, out, &first, 4, cudaMemcpyHostToDevice));
  Rows to{0, {nullptr, out}};
  void* arguments[] = {&to, &value};
  cudaKernelNodeParams launch{(void*)add, 1, 1, 0, arguments};
  OK(cudaGraphAddKernelNode(&kernel, graph, &last, 1, &launch));
  OK(cudaGraphAddEmptyNode(&last, graph, &kernel, 1));
  cudaMemcpy3DParms back{};
  back.srcPtr = make_cudaPitchedPtr(out, 16, 16, 1);
  back.dstPtr = make_cudaPitchedPtr(seen, 8, 8, 1);
  back.extent = make_cudaExtent(8, 1, 1);
  back.kind = cudaMemcpyDeviceToHost;
  OK(cudaGraphAddMemcpyNode(&last, graph, &last, 1, &back));
  OK(cudaGraphClone(&clone, graph));
  auto total_up = [&] { sum += seen[0] + seen[1]; };
  cudaHostNodeParams call{[](void* action) { (*(decltype(total_up)*)action)(); }, &total_up};
  OK(cudaGraphAddHostNode(&last, graph, &last, 1, &call));
  size_t count = 7;
  OK(cudaGraphGetNodes(graph, listed, &count));
  CHECK(count == 6 && listed[2] == kernel && !listed[6] && read(out) == 0);

  // A node keeps the values of a kernel's arguments, but only the address of a copy's source.
  first = 10, value = 100;
  OK(cudaGraphInstantiate(&executable, graph) || cudaGraphLaunch(executable, 0));
  OK(cudaDeviceSynchronize());
  CHECK(sum == 12 + 1 && read(out + 3) == 1);
  OK(cudaGraphExecKernelNodeSetParams(executable, kernel, &launch));
  OK(cudaGraphLaunch(executable, 0));
  CHECK(read(out) == 110);
  cudaGraphExecUpdateResultInfo outcome;
  OK(cudaGraphExecUpdate(executable, graph, &outcome) || cudaGraphLaunch(executable, 0));
  CHECK(read(out) == 12);
  CHECK(cudaGraphExecUpdate(executable, clone, &outcome) == cudaErrorGraphExecUpdateFailure);
  CHECK(outcome.result == cudaGraphExecUpdateErrorTopologyChanged);

  call.fn = nullptr, ones.elementSize = 3;
  CHECK(cudaGraphAddHostNode(&last, graph, nullptr, 0, &call) == cudaErrorInvalidValue);
  CHECK(cudaGraphAddMemsetNode(&last, graph, nullptr, 0, &ones) == cudaErrorInvalidValue);
  CHECK(cudaGraphAddHostNode(&last, graph, nullptr, 0, nullptr) == cudaErrorInvalidValue);
  CHECK(cudaGraphAddMemsetNode(&last, graph, nullptr, 0, nullptr) == cudaErrorInvalidValue);
  CHECK(cudaGraphAddMemcpyNode(&last, graph, nullptr, 0, nullptr) == cudaErrorInvalidValue);
  CHECK(cudaGraphAddKernelNode(&last, graph, nullptr, 0, nullptr) == cudaErrorInvalidValue);
  CHECK(cudaGraphAddEmptyNode(nullptr, graph, nullptr, 0) == cudaErrorInvalidValue);
  launch.kernelParams = nullptr;
  CHECK(cudaGraphAddKernelNode(&last, graph, nullptr, 0, &launch) == cudaErrorInvalidValue);
  OK(cudaGraphGetNodes(graph, nullptr, &count));
  CHECK(count == 6);
}

void assertion() {
  add<<<1, 1>>>({}, -1);
  CHECK(cudaDeviceSynchronize() == cudaErrorAssert);
  CHECK(cudaGetLastError() == cudaErrorAssert && cudaGetLastError() == cudaErrorAssert);
  OK(cudaDeviceReset() || cudaDeviceSynchronize());
  add<<<1, 1>>>({-1}, 1);
  CHECK(cudaDeviceSynchronize() == cudaErrorLaunchFailure);
  OK(cudaDeviceReset());
}

void reset() {
  int value = 9;
  count<<<1, 1>>>();
  OK(cudaMemcpyToSymbol(tables::steps, &value, 4) || cudaDeviceEnablePeerAccess(1, 0));
  OK(cudaDeviceReset() || cudaDeviceEnablePeerAccess(1, 0) || cudaDeviceDisablePeerAccess(1));
  int* out = zeros(2);
  report<<<1, 1>>>(out);
  OK(cudaMemcpyFromSymbol(&value, tables::steps, 4));
  CHECK(read(out) == 5 && read(out + 1) == 1 && value == 1);
}

CUresult encode(cuuint32_t box) {
  decltype(&cuTensorMapEncodeTiled) function;
  OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&function, 12000, 0));
  CUtensorMap map;
  const cuuint64_t size = 64;
  const cuuint32_t step = 1;
  return function(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 1, zeros(64), &size, nullptr, &box, &step, {},
                  {}, {}, {});
}

void bugs(const char* name) {
  int *out = zeros(4), on_host[8];
  const auto is = [&](const char* other) { return !strcmp(name, other); };
  if (is("overrun")) fill<<<1, 2>>>(out + 3, 0);
  if (is("struct")) add<<<1, 1>>>({4, {nullptr, out}}, 1);
  if (is("freed")) cudaFree(out), fill<<<1, 1>>>(out, 0);
  if (is("freed_twice")) cudaFree(out), cudaFree(out);
  if (is("host")) fill<<<1, 1>>>(on_host, 0);
  if (is("peer")) cudaSetDevice(1), fill<<<1, 1>>>(out, 0);
  if (is("copy")) cudaMemcpy(on_host, out, sizeof on_host, cudaMemcpyDeviceToHost);
  if (is("direction")) cudaMemcpy(on_host, out, 4, cudaMemcpyHostToDevice);
  if (is("symbol")) cudaMemcpyToSymbol(counter, on_host, 8);
  if (is("unasked")) fill<<<0, 1>>>(out, 0), exit(0);
  if (is("unseen_assertion")) add<<<1, 1>>>({}, -1);
  if (is("layout")) unlike<<<1, 1>>>({});
  if (is("virtual")) make<<<1, 1>>>((Shape*)out), use<<<1, 1>>>((Shape*)out, out + 2);
  if (is("map")) encode(3);
}

int main(int, char** words) {
  cudaSetDevice(0);
  const auto is = [&](const char* other) { return !strcmp(words[1], other); };
  if (is("devices")) devices();
  if (is("memory")) memory();
  if (is("symbols")) symbols();
  if (is("launches")) launches();
  if (is("graphs")) graphs();
  if (is("nodes")) nodes();
  if (is("assertion")) assertion();
  if (is("reset")) reset();
  if (is("maps")) OK(encode(4));
  if (is("bug")) bugs(words[2]);
  if (is("exit")) exit(3);
  printf("%s ended\n", words[1]);
}
