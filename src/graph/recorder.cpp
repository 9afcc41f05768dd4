#include "graph/graph_state.hpp"
#include "runtime/access.hpp"

namespace ringlane::detail {
namespace {

[[noreturn]] void refuse_recording(const std::string& why) {
  throw Error(ErrorCode::invalid_argument, "Queue::record: " + why);
}

/// What the Tasks of a recording point to. Their numbers are nodes.
class Recording final : public Timeline {
 public:
  Recording() : Timeline(Kind::recording, nullptr, nullptr) {}
  [[nodiscard]] std::string title(u64 /*value*/) const override { return "a recorded task"; }
};

}  // namespace

void refuse_if_recorded(const Timepoint& task) {
  if (task.timeline && task.timeline->kind == Timeline::Kind::recording) [[unlikely]] {
    refuse_recording(
        "this task was only recorded, and never runs; submit the graph, and use that task");
  }
}

Recorder::Recorder(GraphState& graph, bool ordered) : graph_(graph), ordered_(ordered) {
  graph.recording = std::make_shared<Recording>();
}

void Recorder::check(const Submission& submission) const {
  if (submission.wait_timeout != kForever) {
    refuse_recording("a graph's waits have no timeout; give one to the wait for its run");
  }
  for (const Dependency& dependency : submission.after) {
    if (dependency.point.timeline != graph_.recording) {
      const Task task = Access::task(dependency.point);
      if (!task.done()) {
        refuse_recording(
            "a recorded task can follow only other recorded ones; let the graph's run follow this");
      }
      task.wait();
    }
  }
}

Task Recorder::add(Submission&& submission) {
  check(submission);
  const Node node = graph_.add(std::move(submission.work));
  return surround(node, node, submission);
}

Task Recorder::add(const GraphState& inner, const Submission& submission) {
  check(submission);
  const Node entry = graph_.add(BarrierWork{});
  const u32 base = entry.index + 1;
  std::vector<bool> has_predecessor(inner.nodes().size());
  std::vector<bool> has_successor(inner.nodes().size());
  for (const WorkPtr& work : inner.nodes()) {
    graph_.add(work);
  }
  for (const std::shared_ptr<BufferState>& buffer : inner.declared()) {
    graph_.declare(buffer);
  }
  for (const Edge edge : inner.edges()) {
    graph_.add_edge({base + edge.from}, {base + edge.to});
    has_successor[edge.from] = true;
    has_predecessor[edge.to] = true;
  }
  const Node exit = graph_.add(BarrierWork{});
  for (u32 node = 0; node < inner.nodes().size(); ++node) {
    if (!has_predecessor[node]) {
      graph_.add_edge(entry, {base + node});
    }
    if (!has_successor[node]) {
      graph_.add_edge({base + node}, exit);
    }
  }
  if (inner.nodes().empty()) {
    graph_.add_edge(entry, exit);
  }
  return surround(entry, exit, submission);
}

Task Recorder::surround(Node entry, Node exit, const Submission& submission) {
  const Node main = entry;
  if (!submission.label.empty()) {
    graph_.set_name(main, submission.label);
  }
  for (auto wait = submission.waits.rbegin(); wait != submission.waits.rend(); ++wait) {
    const Node node = graph_.add(*wait);
    graph_.add_edge(node, std::exchange(entry, node));
  }
  for (const SignalUpdate& update : submission.updates) {
    const Node node = graph_.add(update);
    graph_.add_edge(std::exchange(exit, node), node);
  }

  std::set<u32> predecessors;
  for (const Dependency& dependency : submission.after) {
    if (dependency.point.timeline == graph_.recording) {
      predecessors.insert(dependency.point.value);
    }
  }
  for (const auto& [region, writes] : submission.accesses) {
    graph_.declare(region.buffer);
    dataflow_[region.buffer].access(
        region.offset, region.offset + region.size, writes, exit.index,
        [&](u32 earlier) { predecessors.insert(earlier); }, [](u32 /*node*/) { return false; });
  }
  if (ordered_ && !ends_.empty()) {
    predecessors = {std::exchange(ends_, {}).back().index};  // It comes after all the others.
  }
  for (const u32 predecessor : predecessors) {
    graph_.add_edge({predecessor}, entry);
  }
  ends_.push_back(exit);
  if (exit.index != main.index) {
    graph_.main_nodes[exit.index] = main.index;
  }
  return Access::task({graph_.recording, exit.index});
}

Task Recorder::so_far() {
  if (ends_.size() != 1) {
    const Node barrier = graph_.add(BarrierWork{});
    for (const Node end : std::exchange(ends_, {barrier})) {
      graph_.add_edge(end, barrier);
    }
  }
  return Access::task({graph_.recording, ends_.front().index});
}

}  // namespace ringlane::detail
