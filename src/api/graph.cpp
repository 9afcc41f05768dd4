#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "graph/graph_image.hpp"
#include "runtime/access.hpp"
#include "runtime/binding.hpp"
#include "runtime/device_state.hpp"

namespace ringlane {
namespace detail {
namespace {

constexpr std::size_t kMaxNodes = std::size_t{1} << 24U;
constexpr std::size_t kMaxEdges = std::size_t{1} << 28U;

[[noreturn]] void refuse_graph(const std::string& why) {
  throw Error(ErrorCode::invalid_argument, "graph: " + why);
}

void require_here(const GraphState& graph, const SignalState& signal) {
  if (&signal.device() != &graph.device()) {
    refuse_graph(
        fmt::format("signal '{}' belongs to another Device; make it on the graph's, or share it "
                    "with open_shared_signal",
                    signal.name));
  }
}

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

}  // namespace

/// A run that has ended keeps the nodes until it retires. The dispatcher would then free them all
/// under the engine's lock, and hold up every submitter.
GraphState::~GraphState() {
  if (!runs_.empty() && runs_.back().done()) {
    device().engine.retire_ended();
  }
}

DeviceState& GraphState::device() const { return *owner_->state; }

std::vector<WorkPtr>& GraphState::own_nodes() {
  if (nodes_lent_) {
    nodes_ = std::make_shared<std::vector<WorkPtr>>(*nodes_);
    nodes_lent_ = false;
  }
  return *nodes_;
}

std::shared_ptr<std::vector<WorkPtr>> GraphState::lend_nodes() {
  own_nodes();
  nodes_lent_ = true;
  return nodes_;
}

std::string GraphState::name_of(u32 node) const {
  const auto found = names_.find(node);
  return found != names_.end() ? found->second
                               : fmt::format("{} #{}", *nodes()[node]->name(), node);
}

void GraphState::check(Node node) const {
  if (node.index >= nodes().size()) {
    refuse_graph(fmt::format("it has no node {}, only {} in all; use a Node that this graph gave",
                             node.index, nodes().size()));
  }
}

Node GraphState::add(WorkPtr work) {
  if (nodes().size() == kMaxNodes) {
    refuse_graph(fmt::format("it can have at most {} nodes; split it", kMaxNodes));
  }
  if (const auto* wait = work->as<Await>()) {
    require_here(*this, *wait->signal);
  } else if (const auto* update = work->as<Alter>()) {
    require_here(*this, *update->signal);
  }
  image_ = nullptr;
  own_nodes().push_back(std::move(work));
  return {static_cast<u32>(nodes().size() - 1)};
}

void GraphState::add_edge(Node from, Node to) {
  check(from);
  check(to);
  if (edges_.size() == kMaxEdges) {
    refuse_graph(fmt::format("it can have at most {} edges; let them meet at barriers", kMaxEdges));
  }
  image_ = nullptr;
  edges_.push_back({from.index, to.index});
}

void GraphState::set_name(Node node, std::string name) {
  check(node);
  names_[node.index] = std::move(name);
}

const KernelWork& GraphState::kernel(Node node) const {
  check(node);
  const auto* kernel = nodes()[node.index]->as<KernelWork>();
  if (kernel == nullptr) {
    refuse_graph(fmt::format("node '{}' is no kernel, and only kernels can be changed",
                             name_of(node.index)));
  }
  return *kernel;
}

void GraphState::replace(Node node, KernelWork work) {
  if (image_ && !image_->can_patch(node.index, kernel(node), work)) {
    image_ = nullptr;
  }
  own_nodes()[node.index] = std::make_shared<const Work>(std::move(work));
  if (image_) {
    changed_.push_back(node.index);
  }
  if (changed_.size() > 2 * nodes().size()) {
    image_ = nullptr;  // Building it again is no dearer.
    changed_.clear();
  }
}

/// The executor learns how long kernels take only by running them.
void GraphState::reconsider_routes() {
  for (u32 node = 0; node < nodes().size(); ++node) {
    const auto* kernel = nodes()[node]->as<KernelWork>();
    if (kernel == nullptr || kernel->launch.grid == Dim3{}) {
      continue;
    }
    if (const Route route = choose_route(*kernel->kernel, kernel->launch); route != kernel->route) {
      KernelWork work = *kernel;
      work.route = route;
      replace({node}, std::move(work));
    }
  }
}

Task GraphState::run(QueueState& queue, const Repeat& repeat, Submission&& submission) {
  GraphWork work;
  if (repeat.until) {
    work.until = await_of(*repeat.until);
    require_here(*this, *work.until->signal);
  }
  if (std::has_single_bit(all_runs_++)) {
    reconsider_routes();
  }
  if (!image_ || image_->broken()) {
    image_ = std::make_shared<GraphImage>(*this);
    image_runs_ = 0;
    changed_.clear();
  }
  std::ranges::sort(changed_);
  changed_.erase(std::unique(changed_.begin(), changed_.end()), changed_.end());
  for (const u32 node : changed_) {
    work.changes.emplace_back(node, nodes()[node]);
  }
  work.repeats = repeat.max_rounds > 1;
  work.image = image_;
  work.run = image_runs_ + 1;
  work.prologue = image_->make_prologue(work, repeat.max_rounds);
  submission.work = std::move(work);

  // A run needs the patches of the one before, so it fails with it. A new image needs nothing, but
  // must still wait for every old run: one that fails can end before those ahead of it.
  if (image_runs_ == 0) {
    submission.behind.assign(runs_.begin(), runs_.end());
  } else {
    submission.after.push_back(runs_.back());
  }
  const Task task = device().engine.submit(queue, std::move(submission));
  while (!runs_.empty() && runs_.front().done()) {
    runs_.pop_front();
  }
  runs_.push_back(task);
  ++image_runs_;
  changed_.clear();
  image_->count_run();
  return task;
}

}  // namespace detail

using detail::Access;
using detail::GraphState;

namespace {

GraphState& state_of(const Graph& graph) { return Access::state(graph, "Graph"); }

}  // namespace

Graph::Graph() = default;
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

Node Graph::add(const Kernel& kernel, const Launch& launch, Arguments arguments) {
  GraphState& graph = state_of(*this);
  std::vector<detail::Touch> touches;
  auto work = std::make_shared_for_overwrite<detail::Work>();
  detail::set_kernel_work(*work, graph.device(), kernel, launch, arguments, touches);
  if (!touches.empty()) {
    detail::refuse_graph(
        "reads() and writes() give edges only in Queue::record; add the edges yourself");
  }
  return graph.add(std::move(work));
}

Node Graph::add_copy(const Buffer& destination, const Buffer& source) {
  return state_of(*this).add(detail::copy_work(state_of(*this).device(), destination, source));
}

Node Graph::add_fill_bytes(const Buffer& destination, std::span<const std::byte> pattern) {
  return state_of(*this).add(detail::fill_work(state_of(*this).device(), destination, pattern));
}

Node Graph::add_host(std::function<void()> function) {
  if (!function) {
    detail::refuse_empty("function");
  }
  return state_of(*this).add(detail::HostWork{std::move(function)});
}

Node Graph::add_native(std::function<void(NativeStream)> enqueue) {
  return state_of(*this).add(detail::native_work(state_of(*this).device(), std::move(enqueue)));
}

Node Graph::add_wait(const Condition& condition) {
  return state_of(*this).add(detail::await_of(condition));
}

Node Graph::add_update(const Update& update) {
  return state_of(*this).add(detail::alter_of(update));
}

Node Graph::add_barrier() { return state_of(*this).add(detail::BarrierWork{}); }

void Graph::add_edge(Node from, Node to) { state_of(*this).add_edge(from, to); }

void Graph::set_name(Node node, std::string name) {
  state_of(*this).set_name(node, std::move(name));
}

void Graph::set_arguments(Node node, Arguments arguments) {
  GraphState& graph = state_of(*this);
  detail::KernelWork work = graph.kernel(node);
  work.arguments = {};
  std::vector<detail::Touch> touches;  // The edges stay as they are.
  detail::bind_and_keep(*work.kernel, arguments, work.arguments, touches);
  graph.replace(node, std::move(work));
}

void Graph::set_launch(Node node, const Launch& launch) {
  GraphState& graph = state_of(*this);
  detail::KernelWork work = graph.kernel(node);
  work.launch = launch;
  work.route = detail::choose_route(*work.kernel, launch);
  graph.replace(node, std::move(work));
}

Node Graph::node(const Task& recorded) const {
  const GraphState& graph = state_of(*this);
  if (!graph.recording || Access::owner(recorded) != graph.recording) {
    detail::refuse_graph("the task was not submitted while this graph was recorded");
  }
  const auto last = static_cast<std::uint32_t>(Access::number(recorded));
  const auto found = graph.main_nodes.find(last);
  return {found == graph.main_nodes.end() ? last : found->second};
}

std::size_t Graph::size() const { return state_ ? state_->nodes().size() : 0; }

std::string Graph::to_dot() const {
  const GraphState& graph = state_of(*this);
  std::string dot = "digraph ringlane {\n";
  for (std::uint32_t node = 0; node < size(); ++node) {
    dot +=
        fmt::format("  n{} [label={}{}];\n", node, detail::quote(graph.name_of(node)),
                    graph.nodes()[node]->as<detail::KernelWork>() != nullptr ? ", shape=box" : "");
  }
  for (const detail::Edge edge : graph.edges()) {
    dot += fmt::format("  n{} -> n{};\n", edge.from, edge.to);
  }
  return dot + "}\n";
}

}  // namespace ringlane
