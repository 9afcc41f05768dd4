#include "graph/graph_state.hpp"

#include <fmt/core.h>

#include <bit>

#include "base/vectors.hpp"
#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

constexpr std::size_t kMaxNodes = std::size_t{1} << 24U;
constexpr std::size_t kMaxEdges = std::size_t{1} << 28U;

void require_here(const GraphState& graph, const SignalState& signal) {
  if (&signal.device() != &graph.device()) {
    refuse_graph(
        fmt::format("signal '{}' belongs to another Device; make it on the graph's, or share it "
                    "with open_shared_signal",
                    signal.name));
  }
}

}  // namespace

void refuse_graph(const std::string& why) {
  throw Error(ErrorCode::invalid_argument, "graph: " + why);
}

DeviceState& GraphState::device() const { return *owner_->state; }

void GraphState::count_resources(const Work& work, int change) {
  work.for_each_resource([&](const Resource& resource) {
    const auto counted = resources_.try_emplace(&resource).first;
    if ((counted->second += change) == 0) {
      resources_.erase(counted);
    }
  });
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
  if (const auto* wait = work->as<SignalWait>()) {
    require_here(*this, *wait->signal);
  } else if (const auto* update = work->as<SignalUpdate>()) {
    require_here(*this, *update->signal);
  }
  executable_ = nullptr;
  count_resources(*nodes_.emplace_back(std::move(work)), +1);
  return {static_cast<u32>(nodes().size() - 1)};
}

void GraphState::add_edge(Node from, Node to) {
  check(from);
  check(to);
  if (edges_.size() == kMaxEdges) {
    refuse_graph(fmt::format("it can have at most {} edges; let them meet at barriers", kMaxEdges));
  }
  executable_ = nullptr;
  edges_.push_back({from.index, to.index});
}

void GraphState::declare(const std::shared_ptr<BufferState>& buffer) {
  if (buffer && declared_.insert(buffer).second) {
    ++resources_[buffer.get()];
  }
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
  const WorkPtr changed = std::make_shared<const Work>(std::move(work));
  count_resources(*changed, +1);
  count_resources(*std::exchange(nodes_[node.index], changed), -1);
  // Past so many changes, compiling it again is no dearer.
  if (executable_ && executable_->can_change(node.index, *changed) &&
      changed_.size() < 2 * nodes_.size()) {
    changed_.push_back(node.index);
  } else {
    executable_ = nullptr;
  }
}

Timepoint GraphState::run(const OperationPtr& operation, const Repeat& repeat) {
  SegmentRun run{.rounds = repeat.max_rounds};
  if (repeat.until) {
    run.until = wait_of(*repeat.until);
    require_here(*this, *run.until->signal);
  }

  // Trying again may take a while, so it is done ever less often.
  if (executable_ && executable_->is_provisional() && std::has_single_bit(++provisional_runs_)) {
    executable_ = nullptr;
  }
  // A run needs the changes that the one before made, so it fails with it. A new executable needs
  // nothing, but must still wait for every old run: one that fails can end before those ahead of
  // it.
  Submission& submission = operation->submission;
  if (executable_ && !runs_.empty() && !runs_.back().failure()) {
    submission.after.push_back({runs_.back()});
    sort_unique(changed_);
    for (const u32 node : changed_) {
      run.changes.emplace_back(node, nodes_[node]);
    }
  } else {
    executable_ = make_resource<Executable>(*this);
    for (const Timepoint& earlier : runs_) {
      submission.after.push_back({earlier, Dependency::Failing::ignored});
    }
  }
  if (executable_->is_one_segment() && run.rounds == 1) {
    submission.work = SegmentWork{
        executable_, 0, {.changes = std::move(executable_->distribute(run.changes).front())}};
  } else {
    submission.work = GraphWork{{executable_, 0, std::move(run)}};
  }

  Timepoint task = operation->queue->submit(operation);
  for (const auto& [resource, count] : resources_) {
    resource->add_use(task);
  }
  changed_.clear();
  while (!runs_.empty() && runs_.front().is_over()) {
    runs_.pop_front();
  }
  runs_.push_back(task);
  return task;
}

}  // namespace ringlane::detail
