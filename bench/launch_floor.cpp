// The least that a launch from Python can cost: read each pointer and integer, ask torch for the
// stream, call the driver. No lookup, no specialisation, no check.
#include <ATen/dlpack.h>
#include <Python.h>
#include <cuda.h>
#include <dlfcn.h>

namespace {

const DLPackExchangeAPI* exchange;
decltype(&cuLaunchKernelEx) launch_kernel;
int32_t (*current_stream)(int32_t device, void** stream);  // Null with a CPU build of torch.

// launch(function, blocks, *arguments), for a Triton kernel of four warps on device 0.
PyObject* launch(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  constexpr int kMaxParameters = 32, kScratchPointers = 2;
  uint64_t values[kMaxParameters];
  void* addresses[kMaxParameters];
  for (Py_ssize_t i = 2; i < count + kScratchPointers; ++i) {
    addresses[i - 2] = &values[i - 2];
    if (i >= count) {
      values[i - 2] = 0;
    } else if (PyLong_CheckExact(arguments[i])) {
      values[i - 2] = PyLong_AsLong(arguments[i]);
    } else {
      DLTensor tensor;
      exchange->dltensor_from_py_object_no_sync(arguments[i], &tensor);
      values[i - 2] = reinterpret_cast<uint64_t>(tensor.data) + tensor.byte_offset;
    }
  }
  void* stream = nullptr;
  if (current_stream) current_stream(0, &stream);
  auto blocks = static_cast<unsigned>(PyLong_AsLong(arguments[1]));
  CUlaunchConfig config{blocks, 1, 1, 128, 1, 1, 0, static_cast<CUstream>(stream), nullptr, 0};
  auto function = static_cast<CUfunction>(PyLong_AsVoidPtr(arguments[0]));
  if (CUresult error = launch_kernel(&config, function, addresses, nullptr)) {
    return PyErr_Format(PyExc_RuntimeError, "cuLaunchKernelEx failed with %d", error);
  }
  Py_RETURN_NONE;
}

PyObject* set_exchange_api(PyObject*, PyObject* capsule) {
  exchange = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  return exchange ? Py_NewRef(Py_None) : nullptr;
}

PyMethodDef methods[] = {
    {"launch", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(launch)), METH_FASTCALL, ""},
    {"set_exchange_api", set_exchange_api, METH_O, ""},
    {},
};
PyModuleDef definition{PyModuleDef_HEAD_INIT, "launch_floor", "", -1, methods, {}, {}, {}, {}};

}  // namespace

PyMODINIT_FUNC PyInit_launch_floor() {
  void* symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernelEx");
  launch_kernel = reinterpret_cast<decltype(launch_kernel)>(symbol);
  if (void* torch_cuda = dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_NOLOAD)) {
    symbol = dlsym(torch_cuda, "aoti_torch_get_current_cuda_stream");  // The quickest way to ask.
    current_stream = reinterpret_cast<decltype(current_stream)>(symbol);
  }
  return PyModule_Create(&definition);
}
