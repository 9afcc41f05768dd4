#include <fmt/core.h>

#include "graph/graph_state.hpp"
#include "runtime/access.hpp"
#include "runtime/binding.hpp"
#include "runtime/device_state.hpp"
#include "runtime/launch_check.hpp"

namespace ringlane {

using detail::Access;
using detail::DeviceState;
using detail::GraphState;

namespace {

GraphState& state_of(const Graph& graph) { return Access::state(graph, "Graph"); }

/// As a quoted string of the DOT language that shows the text as it is.
std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') {
      quoted += {'\\', letter};
    } else if (letter == '\n') {
      quoted += "\\n";
    } else if (letter == '&') {
      quoted += "&amp;";
    } else {
      quoted += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return quoted + '"';
}

/// Adds a node with the work that `describe` returns for the graph's device.
template <class Describe>
Node add_node(const Graph& graph, Describe describe) {
  GraphState& state = state_of(graph);
  return detail::with_memory([&] { return state.add(describe(state.device())); });
}

}  // namespace

Graph::Graph() = default;
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

Node Graph::add(const Kernel& kernel, const Launch& launch, Arguments arguments) {
  return add_node(*this, [&](DeviceState& device) {
    std::vector<detail::BufferAccess> accesses;
    auto work = std::make_shared_for_overwrite<detail::Work>();
    detail::set_kernel_work(*work, device, kernel, launch, arguments, accesses);
    device.exposed_buffers.add_to(work->as<detail::KernelWork>()->arguments);
    if (!accesses.empty()) {
      detail::refuse_graph(
          "reads() and writes() give edges only in Queue::record; add the edges yourself");
    }
    return detail::WorkPtr(std::move(work));
  });
}

Node Graph::add_copy(const Buffer& destination, const Buffer& source) {
  return add_node(
      *this, [&](DeviceState& device) { return detail::copy_work(device, destination, source); });
}

Node Graph::add_fill_bytes(const Buffer& destination, std::span<const std::byte> pattern) {
  return add_node(
      *this, [&](DeviceState& device) { return detail::fill_work(device, destination, pattern); });
}

Node Graph::add_host(std::function<void()> function) {
  return add_node(*this, [&](DeviceState&) { return detail::host_work(std::move(function)); });
}

Node Graph::add_native(std::function<void(NativeStream)> enqueue) {
  return add_node(
      *this, [&](DeviceState& device) { return detail::native_work(device, std::move(enqueue)); });
}

Node Graph::add_wait(const Condition& condition) {
  return add_node(*this, [&](DeviceState&) { return detail::wait_of(condition); });
}

Node Graph::add_update(const Update& update) {
  return add_node(*this, [&](DeviceState&) { return detail::update_of(update); });
}

Node Graph::add_barrier() {
  return add_node(*this, [](DeviceState&) { return detail::BarrierWork{}; });
}

void Graph::add_edge(Node from, Node to) {
  detail::with_memory([&] { state_of(*this).add_edge(from, to); });
}

void Graph::set_name(Node node, std::string name) {
  state_of(*this).set_name(node, std::move(name));
}

void Graph::set_arguments(Node node, Arguments arguments) {
  GraphState& graph = state_of(*this);
  detail::KernelWork work = graph.kernel(node);
  work.arguments = {};
  std::vector<detail::BufferAccess> accesses;  // The edges stay as they are.
  detail::bind(*work.kernel, arguments, work.arguments, accesses);
  work.kernel->program->device().exposed_buffers.add_to(work.arguments);
  if (work.predicate) {
    work.arguments.resources.push_back(work.predicate->word.buffer);
  }
  graph.replace(node, std::move(work));
}

void Graph::set_launch(Node node, const Launch& launch) {
  GraphState& graph = state_of(*this);
  detail::KernelWork work = graph.kernel(node);
  work.launch = launch;
  detail::check_launch(*work.kernel, launch);
  graph.replace(node, std::move(work));
}

Node Graph::node(const Task& recorded) const {
  const GraphState& graph = state_of(*this);
  const detail::Timepoint point = Access::timepoint(recorded);
  if (!graph.recording || point.timeline != graph.recording) {
    detail::refuse_graph("the task was not submitted while this graph was recorded");
  }
  const auto last = static_cast<std::uint32_t>(point.value);
  const auto found = graph.main_nodes.find(last);
  return {found == graph.main_nodes.end() ? last : found->second};
}

std::size_t Graph::size() const { return state_ ? state_->nodes().size() : 0; }

std::string Graph::to_dot() const {
  const GraphState& graph = state_of(*this);
  std::string dot = "digraph ringlane {\n";
  for (std::uint32_t node = 0; node < size(); ++node) {
    dot +=
        fmt::format("  n{} [label={}{}];\n", node, quote(graph.name_of(node)),
                    graph.nodes()[node]->as<detail::KernelWork>() != nullptr ? ", shape=box" : "");
  }
  for (const detail::Edge edge : graph.edges()) {
    dot += fmt::format("  n{} -> n{};\n", edge.from, edge.to);
  }
  return dot + "}\n";
}

}  // namespace ringlane
