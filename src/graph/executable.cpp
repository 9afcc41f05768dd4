#include "graph/executable.hpp"

#include <algorithm>

#include "base/vectors.hpp"
#include "graph/graph_state.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

bool fits_in_segment(const Work& work, const Backend& backend) {
  const auto* kernel = work.as<KernelWork>();
  return (kernel == nullptr || (!kernel->is_indirect() && !kernel->has_children())) &&
         work.as<SignalWait>() == nullptr && backend.fits_in_segment(work);
}

void survey(Executable::Unit& unit) {
  std::map<const KernelState*, u64> kernels;
  for (const WorkPtr& work : unit.plan.nodes) {
    work->for_each_signal(
        [&](SignalState& signal) { unit.signals.push_back(signal.shared_from_this()); });
    if (const auto* kernel = work->as<KernelWork>()) {
      ++kernels[kernel->kernel.get()];
    }
  }
  sort_unique(unit.signals);
  unit.kernels.assign(kernels.begin(), kernels.end());
}

}  // namespace

Executable::Executable(const GraphState& graph)
    : Resource(graph.device().shared_from_this()), locations_(graph.nodes().size()) {
  Backend& backend = *device().backend;
  const std::vector<WorkPtr>& nodes = graph.nodes();
  const GraphShape shape(nodes.size(), graph.edges(),
                         [&](u32 node) { return graph.name_of(node); });

  for (const WorkPtr& work : nodes) {
    fitted_.push_back(fits_in_segment(*work, backend));
  }
  std::vector<bool> fits = fitted_;
  if (std::ranges::count(fits, false) != 0) {
    // Other units see a segment fail, and end, as a whole. So it must have no kernel that can fail
    // alone, and none that may be waiting for what those units do.
    for (u32 node = 0; node < nodes.size(); ++node) {
      const auto* kernel = nodes[node]->as<KernelWork>();
      fits[node] = fits[node] && !device().info.capabilities.survives_faults &&
                   (kernel == nullptr || !backend.may_wait(*kernel->kernel->loaded));
    }
  }

  is_provisional_ = !try_divide(nodes, shape, fits);
  if (is_provisional_) {
    try_divide(nodes, shape, std::vector<bool>(nodes.size()));
  }
}

bool Executable::try_divide(std::span<const WorkPtr> nodes, const GraphShape& shape,
                            const std::vector<bool>& fits) {
  const std::vector<u32> unit_of = partition(shape, fits);
  units_ = std::vector<Unit>(nodes.empty() ? 0 : std::ranges::max(unit_of) + 1);
  for (const u32 node : shape.order()) {
    Unit& unit = units_[unit_of[node]];
    unit.is_segment = fits[node];
    locations_[node] = {unit_of[node], unit.plan.size()};
    for (const u32 predecessor : shape.predecessors(node)) {
      if (const Location before = locations_[predecessor]; before.unit == unit_of[node]) {
        unit.plan.sources.push_back(before.index);
      } else {
        unit.predecessors.push_back(before.unit);
      }
    }
    unit.plan.nodes.push_back(nodes[node]);
    unit.plan.offsets.push_back(unit.plan.sources.size());
  }
  for (Unit& unit : units_) {
    sort_unique(unit.predecessors);
    survey(unit);
    if (unit.is_segment) {
      unit.segment = device().backend->compile(unit.plan);
    }
  }
  return std::ranges::all_of(
      units_, [](const Unit& unit) { return !unit.segment || unit.segment->try_prepare(); });
}

bool Executable::can_change(u32 node, const Work& work) const {
  const auto& known = units_[locations_[node].unit].signals;
  bool has_new_signal = false;
  work.for_each_signal([&](SignalState& signal) {
    has_new_signal |= !std::ranges::binary_search(known, signal.shared_from_this());
  });
  return fits_in_segment(work, *device().backend) == fitted_[node] && !has_new_signal;
}

std::vector<NodeChanges> Executable::distribute(const NodeChanges& changes) {
  std::vector<NodeChanges> by_unit(units_.size());
  for (const auto& [node, work] : changes) {
    const auto [unit, index] = locations_[node];
    if (units_[unit].is_segment) {
      by_unit[unit].emplace_back(index, work);
    } else {
      units_[unit].plan.nodes[index] = work;
    }
  }
  return by_unit;
}

Path Executable::enqueue(u32 unit_number, const SegmentRun& run, Stream& stream) {
  Unit& unit = units_[unit_number];
  if (unit.segment) {
    const Reason reason = stream.run(*unit.segment, run);
    for (const auto& [kernel, count] : unit.kernels) {
      kernel->tasks(reason).add(count * run.rounds);
    }
    return path_of(reason);
  }
  for (const auto& [index, work] : run.changes) {
    unit.plan.nodes[index] = work;
  }
  for (const WorkPtr& work : unit.plan.nodes) {
    detail::enqueue(*work, stream);
  }
  return Path::launch;
}

}  // namespace ringlane::detail
