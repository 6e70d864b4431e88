#include "sim/graphs.h"

#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <atomic>
#include <cstring>

#include "sim/device.h"
#include "sim/operators.h"

namespace jitkit::sim::graphs {
namespace {

// Python knows a graph by its id.
auto& all_graphs = *new std::map<int64_t, std::shared_ptr<Graph>>;

thread_local ordering::Position replay_position{};

std::shared_ptr<Graph> graph_with(int64_t id) {
  const std::lock_guard lock(streams::mutex());
  return all_graphs.at(id);
}

int64_t begin() {
  static std::atomic<int64_t> ids = 0;
  const auto graph = std::make_shared<Graph>();
  graph->id = ++ids;
  graph->device = resolve_index(-1);
  streams::begin_capture(streams::current(-1), graph);
  const std::lock_guard lock(streams::mutex());
  return all_graphs.emplace(graph->id, graph).first->first;
}

// Returns the number of nodes.
int64_t end(int64_t id) {
  const std::shared_ptr<Graph> graph = graph_with(id);
  TORCH_CHECK(graph->origin == &streams::current(-1),
              "Capture must end on the same stream it began on.");
  for (auto& [key, draws] : graph->draws) draws.seek(0);
  streams::end_capture(*graph);
  return graph->nodes.size();
}

void start_replay(Graph& graph) {
  static std::atomic<uint64_t> replays = 0;
  streams::Queue& queue = streams::current(graph.device);
  TORCH_CHECK(!streams::capture_of(queue),
              "CUDA error: operation not permitted when stream is capturing\nA graph cannot be "
              "replayed inside a capture. Capture its work again instead.");
  for (const auto& [block, use] : graph.memory) {
    if (use.empty() || ordering::is_live(block)) continue;
    report(Report::use_after_free,
           c10::str("CUDAGraph.replay: use after free: ", use, " has been freed since it was ",
                    "captured, and a graph keeps only its address. Keep that tensor alive, and ",
                    "give it new values with copy_()."));
  }
  for (auto& [key, draws] : graph.draws) draws.base = draws.generator.get_offset();
  replay_position = {&queue, ++replays};
}

// Runs the nodes from `first` up to the next launch of jitkit's, and returns the index after it.
int64_t replay(int64_t id, int64_t first) {
  const std::shared_ptr<Graph> graph = graph_with(id);
  if (!first) start_replay(*graph);
  for (size_t i = first; i < graph->nodes.size(); ++i) {
    const Node& node = graph->nodes[i];
    replay_position.branch = &node.branch;
    if (!node.run) return i + 1;
    node.run(replay_position);
  }
  return graph->nodes.size();
}

}  // namespace

void register_graphs() {
  (new torch::Library(torch::Library::FRAGMENT, "jitkit_sim", {}, __FILE__, __LINE__))
      ->def("begin_capture", &begin)
      .def("end_capture", &end)
      .def("replay", &replay);
}

void keep_memory(streams::Capture& capture, uintptr_t address, std::string_view actor,
                 std::string_view role) {
  Graph& graph = static_cast<Graph&>(capture);
  const std::optional<ordering::BlockId> block = ordering::block_at(address);
  const std::lock_guard lock(graph.mutex);
  if (!block || graph.memory.count(*block)) return;
  const bool is_held = ordering::hold(*block);
  if (is_held) graph.held.push_back(*block);
  graph.memory[*block] = is_held ? "" : c10::str("'", role, "' of ", actor);
}

void add_node(streams::Capture& capture, streams::Queue& queue, decltype(Node::run) run) {
  Graph& graph = static_cast<Graph&>(capture);
  const std::scoped_lock lock(graph.mutex, streams::mutex());
  streams::tick(queue);
  graph.nodes.push_back({{&queue, queue.clock}, std::move(run)});
}

void copy_bytes(void* to, const void* from, size_t count) {
  streams::Queue& queue = streams::current(-1);
  const std::shared_ptr<streams::Capture> capture = streams::capture_of(queue);
  if (!capture || work::InsideOperator::is_inside) return void(std::memcpy(to, from, count));
  keep_memory(*capture, uintptr_t(from), "aten::resize_", "self");
  add_node(*capture, queue, [=](const ordering::Position&) { std::memcpy(to, from, count); });
}

const ordering::Position& paused_position() { return replay_position; }

// A graph that is dropped in the middle of its capture must not leave its streams capturing.
JITKIT_EXPORT void jitkit_sim_drop_graph(int64_t id) {
  std::unique_lock lock(streams::mutex());
  const auto dropped = all_graphs.extract(id);
  lock.unlock();
  Graph& graph = *dropped.mapped();
  try {
    if (graph.origin) streams::end_capture(graph);
  } catch (const c10::Error&) {  // Nobody is left to replay it, so its faults do not matter.
  }
  // A destructor could not do this, since the last reference may go while the mutex is held.
  graph.nodes.clear();
  for (const ordering::BlockId& block : graph.held) ordering::release(block);
}

}  // namespace jitkit::sim::graphs
