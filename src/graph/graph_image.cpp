#include "graph/graph_image.hpp"

#include <algorithm>

#include "graph/graph_weave.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {

GraphImage::GraphImage(GraphState& graph)
    : device_(graph.device().shared_from_this()),
      works_(graph.lend_nodes()),
      places_(works_->size()) {
  static_assert(sizeof(protocol::RunControl) <= sizeof(Slot));
  const GraphShape shape(graph);
  std::map<std::pair<const KernelState*, Reason>, std::size_t> census_of;
  for (std::size_t node = 0; node < works_->size(); ++node) {
    const Work& work = *graph.nodes()[node];
    if (const auto* kernel = work.as<KernelWork>()) {
      const auto [found, is_new] =
          census_of.try_emplace({kernel->kernel.get(), kernel->route.reason}, censuses_.size());
      if (is_new) {
        censuses_.push_back({kernel->kernel, kernel->route.reason, 0});
      }
      ++censuses_[found->second].nodes;
      places_[node].reason = kernel->route.reason;
      places_[node].plain = kernel->arguments.children.empty();
      sends_messages_ |= kernel->arguments.uses_signals;
      has_children_ |= !places_[node].plain;
    } else if (const auto* wait = work.as<Await>()) {
      waits_.push_back(*wait);
    } else if (const auto* update = work.as<Alter>()) {
      updated_.push_back(update->signal);
      sends_messages_ = true;
    } else if (work.as<HostWork>() != nullptr || work.as<NativeWork>() != nullptr) {
      if (!functions_) {
        functions_ = std::make_shared<std::vector<WorkPtr>>();
      }
      functions_->push_back(graph.nodes()[node]);
    }
  }
  try {
    const Weave woven = weave(graph, shape);
    woven_ = !woven.empty() && device_->engine.has_lanes_to_spare();
    if (woven_) {
      admit(woven.size(), woven.size());
      lay_out_woven(woven);
    } else {
      lay_out_strands(shape);
    }
  } catch (...) {
    device_->engine.dismiss_graph(lanes_, width_);
    throw;
  }
}

GraphImage::~GraphImage() { device_->engine.dismiss_graph(lanes_, width_); }

void GraphImage::admit(std::size_t lanes, u64 width) {
  lanes_ = device_->engine.admit_graph(lanes, width);
  width_ = width;
}

void GraphImage::describe(Packet& packet, u32 node, const Work& kernel) const {
  const Place& place = places_[node];
  std::get<KernelWork>(kernel).describe(packet, slots_ + place.arguments);
  if (place.bundle.tasks != 0) {
    packet.flags |= abi::kBundle;
    packet.argument_bytes = place.bundle.pack();
  }
}

protocol::Wait GraphImage::end_of(u64 run) const {
  return {&control()->runs_ended, run, nullptr, nullptr, abi::Until::at_least};
}

bool GraphImage::contains(const void* slot) const {
  const auto has_it = [&](const WorkPtr& work) {
    return std::ranges::any_of(work->children(),
                               [&](const auto& lane) { return lane->slots() == slot; });
  };
  return (std::less_equal<const void*>{}(slots_, slot) &&
          std::less<const void*>{}(slot, slots_ + slot_count_)) ||
         (has_children_ && std::ranges::any_of(*works_, has_it));
}

bool GraphImage::can_patch(u32 node, const KernelWork& old, const KernelWork& work) const {
  if (woven_ && (work.launch.grid != old.launch.grid || work.launch.block != old.launch.block ||
                 work.launch.shared_bytes != old.launch.shared_bytes)) {
    return false;
  }
  return places_[node].reason == work.route.reason && places_[node].plain &&
         work.arguments.children.empty() && (sends_messages_ || !work.arguments.uses_signals);
}

Block GraphImage::make_prologue(const GraphWork& run, u64 rounds) const {
  std::vector<Packet> packets;
  for (const auto& [node, work] : run.changes) {
    const Place place = places_[node];
    if (place.slot == Place::kNowhere) {
      continue;
    }
    const auto& kernel = std::get<KernelWork>(*work);
    Packet packet{};
    describe(packet, node, *work);
    Slot slot;
    write_slot(slot, packet, 0);
    add_patches(packets, slots_ + place.slot, &slot, sizeof slot);
    if (kernel.is_large()) {
      add_patches(packets, slots_ + place.arguments, kernel.arguments.bytes.data(),
                  kernel.arguments.bytes.size());
    }
  }
  if (rounds > 1) {
    const protocol::RunControl repeat{
        rounds - 1, run.until ? run.until->operands() : protocol::Wait{}, 0, 0, 0};
    add_patches(packets, control(), &repeat, offsetof(protocol::RunControl, abort));
  }
  if (packets.empty()) {
    return {};
  }
  packets.push_back(launcher(abi::kLast));
  Block block =
      device_->host_pool.allocate((packets.size() + protocol::kStrandOverrun) * sizeof(Slot));
  for (std::size_t index = 0; index < packets.size(); ++index) {
    write_slot(block.as<Slot>()[index], packets[index], 0);
  }
  return block;
}

void GraphImage::count_run() const {
  for (const Census& census : censuses_) {
    census.kernel->tasks(census.reason).add(census.nodes);
  }
}

std::vector<std::string> GraphImage::kernel_names() const {
  std::vector<std::string> names;
  names.reserve(censuses_.size());
  for (const Census& census : censuses_) {
    names.push_back(census.kernel->info().name);
  }
  return names;
}

void GraphImage::catch_up(Record& run) {
  for (const RecordPtr& earlier : runs) {
    for (auto& [node, work] : std::exchange(earlier->work.as<GraphWork>()->changes, {})) {
      (*works_)[node] = std::move(work);
    }
    if (earlier.get() == &run) {
      return;
    }
  }
}

void GraphImage::forget(Record& run) {
  // A run that failed may never have started, and an earlier one may still need the old work.
  if (!run.cause) {
    catch_up(run);
  }
  runs.erase(std::ranges::find(runs, &run, &RecordPtr::get));
}

void GraphImage::fail(const CausePtr& cause) {
  broken_.store(true);
  for (const std::shared_ptr<SignalState>& signal : updated_) {
    signal->set_failure(cause);
  }
}

void GraphImage::abort() { device_->resident.write_word(&control()->abort, 1); }

}  // namespace ringlane::detail
