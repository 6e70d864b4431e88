// The calls that capture, build and launch graphs. torch's own graphs do not pass through here.
#include <algorithm>

#include "cudart/calls.h"
#include "cudart/copies.h"
#include "cudart/launches.h"
#include "cudart/stream_state.h"

namespace jitkit::cudart {
namespace {

// A node's handle is the address of its work in the graph that it was added to.
struct Executable {
  Graph graph;
  std::vector<std::shared_ptr<Work>> handles;
};
auto& all_executables = *new Handles<Executable>;

void begin_capture(void* handle, int mode) {
  static uint64_t ids = 0;
  if (machine().torch) {
    fail(Fault::unsupported, "a capture that host code begins would miss torch's operators on a ",
         "simulated GPU. Capture with torch.cuda.graph.");
  }
  Stream* stream = find_stream(handle);
  require(stream, kStreamCaptureUnsupported);
  const std::lock_guard lock(capture_mutex);
  require(!capture_on(stream), kIllegalState);
  stream->capture =
      std::make_shared<Capture>(Capture{{}, stream, ++ids, mode == gpu::kCaptureRelaxed});
  stream->awaited.clear();
  open_captures.insert(stream->capture);
}

void end_capture(void* handle, Graph** result) {
  give(result, nullptr);
  Stream* stream = find_stream(handle);
  const std::lock_guard lock(capture_mutex);
  Capture* capture = capture_on(stream);
  require(capture, kIllegalState);
  require(capture->origin == stream, kStreamCaptureUnmatched);
  capture->origin = nullptr;
  open_captures.erase(stream->capture);
  require(!capture->has_failed, kStreamCaptureInvalidated);
  require(stream->awaited == capture->submitted, kStreamCaptureUnjoined);
  *result = all_graphs.add(std::move(capture->graph));
}

void describe_capture(void* handle, int* status, uint64_t* id) {
  constexpr int kActive = 1, kInvalidated = 2;
  const Stream* stream = find_stream(handle);
  uint64_t found = torchs_capture_on(handle);
  const std::lock_guard lock(capture_mutex);
  const Capture* capture = capture_on(stream);
  if (capture) found = capture->id;
  give(status, !found ? 0 : capture && capture->has_failed ? kInvalidated : kActive);
  if (id && found) *id = found;
}

// The parameters after the graph differ between CUDA 12 and 13, and are passed on unread.
void get_capture_info(void* stream, int* status, uint64_t* id, void* graph, void* a) {
  if (graph || a) fail(Fault::unsupported, "a capture's graph and nodes need a real GPU.");
  describe_capture(stream, status, id);
}

// Its dependencies exist already, so they come before it.
void add_node(Work** result, Graph* graph, Work work) {
  require(result, kInvalidValue);
  *result = all_graphs.at(graph).nodes.emplace_back(std::make_shared<Work>(std::move(work))).get();
}

Work kernel_work(const KernelNode* node) {
  if (machine().is_real) {
    fail(Fault::unsupported, "a graph's kernel nodes need nvcc's build on a real GPU. Capture the ",
         "launch from a stream.");
  }
  require(node && !node->extra, kInvalidValue);
  return launch_work(kernel_at(node->function),
                     {node->grid, node->block, node->shared, nullptr, nullptr, 0}, node->arguments);
}

void instantiate(Executable** result, Graph* handle) {
  const Graph& graph = all_graphs.at(handle);
  give(result, all_executables.add({graph, graph.nodes}));
}

}  // namespace

JITKIT_CALL(cudaStreamBeginCapture, void* stream, int mode) {
  return serve(__func__, [&] { begin_capture(stream, mode); }, stream, mode);
}

JITKIT_CALL(cudaStreamEndCapture, void* stream, Graph** result) {
  return serve(__func__, [&] { end_capture(stream, result); }, stream, result);
}

JITKIT_CALL(cudaStreamIsCapturing, void* stream, int* status) {
  return serve(__func__, [&] { describe_capture(stream, status, nullptr); }, stream, status);
}

JITKIT_CALL(cudaStreamGetCaptureInfo, void* stream, int* status, uint64_t* id, void* graph, void* a,
            void* b, void* c) {
  const auto body = [&] { get_capture_info(stream, status, id, graph, a); };
  return serve(__func__, body, stream, status, id, graph, a, b, c);
}

JITKIT_CALL(cudaStreamGetCaptureInfo_v2, void* stream, int* status, uint64_t* id, void* graph,
            void* a, void* b) {
  const auto body = [&] { get_capture_info(stream, status, id, graph, a); };
  return serve(__func__, body, stream, status, id, graph, a, b);
}

JITKIT_CALL(cudaGraphCreate, Graph** result, unsigned flags) {
  return serve(__func__, [&] { give(result, all_graphs.add({})); }, result, flags);
}

JITKIT_CALL(cudaGraphClone, Graph** result, Graph* graph) {
  return serve(
      __func__, [&] { give(result, all_graphs.add(all_graphs.at(graph))); }, result, graph);
}

JITKIT_CALL(cudaGraphDestroy, Graph* graph) {
  return serve(__func__, [&] { all_graphs.remove(graph); }, graph);
}

JITKIT_CALL(cudaGraphGetNodes, Graph* graph, Work** nodes, size_t* count) {
  const auto body = [&] {
    const auto& all = all_graphs.at(graph).nodes;
    require(count, kInvalidValue);
    for (size_t i = 0; nodes && i < *count; ++i) nodes[i] = i < all.size() ? all[i].get() : nullptr;
    *count = nodes ? std::min(*count, all.size()) : all.size();
  };
  return serve(__func__, body, graph, nodes, count);
}

JITKIT_CALL(cudaGraphAddKernelNode, Work** result, Graph* graph, void*, size_t,
            const KernelNode* node) {
  return guarded([&] { add_node(result, graph, kernel_work(node)); });
}

JITKIT_CALL(cudaGraphAddMemcpyNode, Work** result, Graph* graph, void* after, size_t count,
            const Copy3D* copy) {
  const auto body = [&] { add_node(result, graph, copy_work("a graph's copy", given(copy))); };
  return serve(__func__, body, result, graph, after, count, copy);
}

JITKIT_CALL(cudaGraphAddMemcpyNode1D, Work** result, Graph* graph, void* after, size_t count,
            void* target, const void* source, size_t size, CopyKind kind) {
  const auto body = [&] {
    add_node(result, graph, copy_work("a graph's copy", linear_copy(target, source, size, kind)));
  };
  return serve(__func__, body, result, graph, after, count, target, source, size, kind);
}

JITKIT_CALL(cudaGraphAddMemsetNode, Work** result, Graph* graph, void* after, size_t count,
            const MemsetNode* fill) {
  const auto body = [&] { add_node(result, graph, fill_work("a graph's memset", given(fill))); };
  return serve(__func__, body, result, graph, after, count, fill);
}

JITKIT_CALL(cudaGraphAddHostNode, Work** result, Graph* graph, void* after, size_t count,
            const HostNode* node) {
  const auto body = [&] {
    require(node && node->function, kInvalidValue);
    add_node(result, graph,
             {"a host function", {}, [call = *node](auto&) { call.function(call.data); }});
  };
  return serve(__func__, body, result, graph, after, count, node);
}

JITKIT_CALL(cudaGraphAddEmptyNode, Work** result, Graph* graph, void* after, size_t count) {
  const auto body = [&] { add_node(result, graph, {"an empty node", {}, [](auto&) {}}); };
  return serve(__func__, body, result, graph, after, count);
}

JITKIT_CALL(cudaGraphInstantiate, Executable** result, Graph* graph, uint64_t flags) {
  return serve(__func__, [&] { instantiate(result, graph); }, result, graph, flags);
}

JITKIT_CALL(cudaGraphInstantiateWithFlags, Executable** result, Graph* graph, uint64_t flags) {
  return serve(__func__, [&] { instantiate(result, graph); }, result, graph, flags);
}

JITKIT_CALL(cudaGraphExecKernelNodeSetParams, Executable* handle, Work* node,
            const KernelNode* changed) {
  return guarded([&] {
    const auto work = std::make_shared<Work>(kernel_work(changed));
    auto& [graph, handles] = all_executables.at(handle);
    const auto found = std::find_if(handles.begin(), handles.end(),
                                    [&](auto& each) { return each.get() == node; });
    require(found != handles.end(), kInvalidValue);
    graph.nodes[found - handles.begin()] = work;
  });
}

// Only the number of nodes is compared, so this accepts some changes that a GPU would refuse.
JITKIT_CALL(cudaGraphExecUpdate, Executable* handle, Graph* graph, int* outcome) {
  const auto body = [&] {
    constexpr int kTopologyChanged = 2;
    Executable& executable = all_executables.at(handle);
    const bool is_alike = all_graphs.at(graph).nodes.size() == executable.handles.size();
    give(outcome, is_alike ? 0 : kTopologyChanged);
    require(is_alike, kGraphExecUpdateFailure);
    executable.graph = *graph;
  };
  return serve(__func__, body, handle, graph, outcome);
}

JITKIT_CALL(cudaGraphUpload, Executable* executable, void* stream) {
  return serve(__func__, [&] { all_executables.at(executable); }, executable, stream);
}

JITKIT_CALL(cudaGraphLaunch, Executable* executable, void* stream) {
  const auto body = [&] {
    for (const auto& node : all_executables.at(executable).graph.nodes)
      streams::submit(stream, *node);
  };
  return serve(__func__, body, executable, stream);
}

JITKIT_CALL(cudaGraphExecDestroy, Executable* executable) {
  return serve(__func__, [&] { all_executables.remove(executable); }, executable);
}

}  // namespace jitkit::cudart
