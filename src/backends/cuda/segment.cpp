#include "backends/cuda/segment.hpp"

#include <algorithm>

#include "backends/cuda/device/service_abi.hpp"
#include "backends/cuda/module.hpp"
#include "backends/cuda/stream.hpp"

namespace ringlane::cuda {
namespace {

using detail::KernelWork;

/// Up to this many brief nodes cost less as tasks than the launch of a graph or a schedule does.
constexpr std::size_t kMaxInlineNodes = 8;
/// Each way is timed this often, since its first run is slow.
constexpr u32 kSamples = 3;
/// A CUDA graph's nodes take at least this long one after another, and side by side.
constexpr u64 kGraphLevelNs = 900;
constexpr u64 kGraphNodeNs = 120;
/// Making a CUDA graph again takes what dependent launch saves in about 20 runs.
constexpr u64 kRunsBeforeRemaking = 32;
constexpr u64 kCommandNs = 1'000'000;

Path path_of(const detail::Work& work) {
  const auto* kernel = work.as<KernelWork>();
  return kernel != nullptr ? kernel->launch.path : Path::automatic;
}

/// Returns the estimate if it wants another sample.
Estimate* request_sample(Estimate& estimate, u64 rounds) {
  return rounds == 1 && estimate.requested.load() < kSamples && ++estimate.requested != 0
             ? &estimate
             : nullptr;
}

}  // namespace

bool Segment::takes(const detail::Work& work) {
  if (const auto* kernel = work.as<KernelWork>()) {
    return !kernel->launch.cooperative && kernel_of(*kernel->kernel->loaded).can_be_batched;
  }
  if (const auto* fill = work.as<detail::FillWork>()) {
    return fill->pattern.size() <= kSliceBytes;
  }
  return work.as<detail::BarrierWork>() != nullptr || work.as<detail::CopyWork>() != nullptr ||
         work.as<detail::SignalUpdate>() != nullptr;
}

Segment::Segment(Context& context, const detail::SegmentPlan& plan)
    : context_(context), plan_(plan), levels_(plan), calls_(plan.size()) {
  for (u32 node = 0; node < plan.size(); ++node) {
    set_node(node, plan.nodes[node]);
  }
  take_survey();
}

void Segment::set_node(u32 node, const detail::WorkPtr& work) {
  const Services& services = context_.services;
  if (const auto* kernel = work->as<KernelWork>()) {
    calls_[node] = {&kernel_of(*kernel->kernel->loaded), Extents(kernel->launch),
                    kernel->arguments.bytes};
  } else if (const auto* copy = work->as<detail::CopyWork>()) {
    calls_[node] = services.copy(copy->to.address(), copy->from.address(), copy->from.size);
  } else if (const auto* fill = work->as<detail::FillWork>()) {
    calls_[node] = services.fill(fill->to.address(), fill->to.size, fill->pattern).front();
  } else if (const auto* update = work->as<detail::SignalUpdate>()) {
    calls_[node] = services.update(update->signal->device_block.as<abi::SignalPort>(),
                                   update->request, update->value);
  }
}

void Segment::apply(const detail::NodeChanges& changes, Stream& stream) {
  // Past this many, laying a schedule out again costs less than patching it.
  constexpr std::size_t kMaxPatches = 8;
  bool keeps_schedule = changes.size() <= kMaxPatches;
  for (const auto& [node, work] : changes) {
    const Extents before = calls_[node]->extents;
    set_node(node, work);
    const bool is_alike =
        calls_[node]->extents == before && path_of(*work) == path_of(*plan_.nodes[node]);
    keeps_schedule &= is_alike;
    is_survey_final_ &= is_alike;
    plan_.nodes[node] = work;
    if (graph_) {
      const ContextScope scope(context_.gpu.context);
      graph_->rewrite(node, calls_[node]->call());
    }
  }
  if (schedule_ && !keeps_schedule) {
    std::exchange(schedule_, nullptr)->discard(stream);
  }
  for (const auto& [node, work] : changes) {
    if (schedule_) {
      schedule_->patch(node, calls_[node]->call(), stream);
    }
  }
}

void Segment::take_survey() {
  Survey survey;
  bool is_waiting = false;
  bool has_wide_node = false;
  const auto obstruct = [&](Reason reason) { survey.obstacle = survey.obstacle.value_or(reason); };
  // Adapting pays only for a graph that is large or is run often, and is not known to be slow.
  const bool asks = (runs_ + 1) * levels_.nodes.size() >= executor::kPlainLaunches &&
                    times_->as_graph.ns() <= u64{executor::kBriefKernelNs} * levels_.size();
  for (const u32 node : levels_.nodes) {
    const OwnedCall& call = *calls_[node];
    Kernel& kernel = *call.kernel;
    const Path path = path_of(*plan_.nodes[node]);
    const bool may_wait = kernel.traits().may_wait;
    survey.is_brief &= kernel.is_brief(call.extents);
    survey.is_forced_resident &=
        path == Path::resident || plan_.nodes[node]->as<KernelWork>() == nullptr;
    survey.is_opaque |= !kernel.traits().is_known;
    has_wide_node |= context_.is_wide(call.extents.blocks());
    survey.waiting_blocks += may_wait ? call.extents.blocks() : 0;
    if (path == Path::launch) {
      obstruct(Reason::forced_launch);
    } else if (kernel.stage() == Kernel::Stage::refused) {
      obstruct(Reason::not_adaptable);
    } else if (may_wait && (!levels_.is_chain() || call.extents.blocks() > 1)) {
      obstruct(Reason::may_wait);
    } else if (kernel.stage() != Kernel::Stage::resident) {
      is_waiting = true;
      if (asks) {
        context_.linker.ask(kernel);
      }
    }
  }
  if (has_wide_node && survey.waiting_blocks != 0) {
    obstruct(Reason::may_wait);
  }
  is_survey_final_ = !is_waiting || survey.obstacle;
  if (is_waiting) {
    obstruct(Reason::not_adapted_yet);
  }
  survey_ = survey;
}

/// `round_bonus_ns` is what a schedule saves for each round, besides its own time.
bool Segment::prefers_schedule(u32 round_bonus_ns) const {
  const Estimate& graph = times_->as_graph;
  const Estimate& schedule = times_->as_schedule;
  if (survey_.obstacle) {
    return false;
  }
  if (survey_.is_forced_resident) {
    return true;
  }
  const bool is_short =
      graph.samples() != 0
          ? graph.ns() <= u64{executor::kBriefKernelNs} * levels_.size() + executor::kSwitchNs
          : survey_.is_brief;
  if (schedule.samples() < kSamples) {
    // It goes on being tried only until its first sample shows it to be far slower.
    return is_short && (graph.samples() == 0 || schedule.ns() <= 2 * graph.ns() + round_bonus_ns);
  }
  // Making a CUDA graph takes as long as many runs, so it is tried only if it could win.
  const u64 graph_ns =
      graph.samples() >= kSamples || (graph.requested.load() >= kSamples && graph.samples() != 0)
          ? graph.ns()
          : std::max(kGraphLevelNs * levels_.size(), kGraphNodeNs * levels_.nodes.size()) +
                executor::kLaunchNs;
  return schedule.ns() <= graph_ns + round_bonus_ns;
}

u64 Segment::most_rounds(bool tests) const {
  const bool is_scheduled = schedule_ && prefers_schedule(tests ? executor::kSwitchNs : 0);
  const u64 round_ns = is_scheduled ? schedule_->round_ns() : times_->as_graph.ns();
  if ((tests && !is_scheduled) || round_ns == 0) {
    return 1;
  }
  return std::max<u64>(
      1, kCommandNs / std::max<u64>(round_ns, is_scheduled ? 1 : executor::kLaunchNs));
}

/// Nodes that may wait for each other cannot go one after another.
bool Segment::needs_graph() const {
  return !levels_.is_chain() && (survey_.waiting_blocks != 0 || survey_.is_opaque);
}

bool Segment::try_prepare() {
  detail::Backoff backoff(detail::Awaited::thread, kGraphPatience);
  while (needs_graph() && !call_if_nothing_waits(context_, [this] { make_graph(false); }) &&
         backoff.pause_until_tick()) {
  }
  return graph_ || !needs_graph();
}

bool Segment::suits_dependent_launch() {
  const auto has_one = [this](const auto& call) {
    return call && context_.linker.has_dependent(*call->kernel);
  };
  const bool is_short =
      graph_ ? times_->as_graph.ns() <= executor::kDependentKernelNs * u64{levels_.size()}
             : survey_.is_brief;
  return is_short && levels_.is_chain() && survey_.obstacle != Reason::forced_launch &&
         std::ranges::count_if(calls_, has_one) == std::ssize(calls_) &&
         (!graph_ || runs_ >= kRunsBeforeRemaking);
}

Reason Segment::enqueue(const detail::SegmentRun& run, Stream& stream) {
  has_tested_ = false;
  apply(run.changes, stream);
  if (!is_survey_final_ && (runs_ != 0 || !run.changes.empty())) {
    take_survey();
  }
  ++runs_;
  if (levels_.nodes.size() <= kMaxInlineNodes && run.rounds == 1 && !run.repeats &&
      (levels_.is_chain() || (survey_.is_brief && survey_.waiting_blocks == 0))) {
    return run_inline(1, stream);
  }
  const bool is_scheduled = run.until || (prefers_schedule(run.repeats ? executor::kSwitchNs : 0) &&
                                          !context_.is_crowded());
  if (is_scheduled && try_run_schedule(run, stream)) {
    has_tested_ = run.until.has_value();
    return survey_.is_forced_resident ? Reason::forced_resident : Reason::faster_resident;
  }
  const bool is_dependent = !has_tried_dependent_ && suits_dependent_launch();
  if (!graph_ || is_dependent) {
    stream.try_make_graph([&] { make_graph(is_dependent); });
  }
  if (!graph_ || (context_.priority_override() && !needs_graph())) {
    return run_inline(run.rounds, stream);
  }
  run_graph(run.rounds, stream);
  return survey_.obstacle.value_or(Reason::faster_launched);
}

Reason Segment::run_inline(u64 rounds, Stream& stream) {
  Reason reason = Reason::short_stretch;
  for (u64 round = 0; round < rounds; ++round) {
    for (const u32 node : levels_.nodes) {
      reason = stream.submit(calls_[node]->call(), {.path = path_of(*plan_.nodes[node])});
    }
  }
  if (levels_.nodes.empty()) {
    stream.barrier();
  }
  return reason;
}

void Segment::make_graph(bool is_dependent) try {
  has_tried_dependent_ |= is_dependent;
  const ContextScope scope(context_.gpu.context);
  auto graph = std::make_unique<KernelGraph>(is_dependent);
  for (u32 node = 0; node < plan_.size(); ++node) {
    const std::optional<Call> call =
        calls_[node] ? std::optional(calls_[node]->call()) : std::nullopt;
    graph->add(call ? &*call : nullptr, plan_.predecessors(node));
  }
  graph->instantiate();
  graph_ = std::move(graph);
} catch (const Error&) {
  if (!is_dependent) {
    throw;
  }
}

void Segment::run_graph(u64 rounds, Stream& stream) {
  stream.issue(
      [&](CUstream handle, u64) {
        for (u64 round = 0; round < rounds; ++round) {
          check(graph_->launch(handle), "launch a CUDA graph");
        }
      },
      {.waiting_blocks = survey_.waiting_blocks,
       .is_opaque = survey_.is_opaque,
       .estimate = request_sample(times_->as_graph, rounds),
       .owner = times_});
}

bool Segment::try_run_schedule(const detail::SegmentRun& run, Stream& stream) {
  if (!schedule_) {
    schedule_ = Schedule::make(context_, plan_, levels_, calls_, stream);
  }
  if (!schedule_) {
    survey_.obstacle = Reason::large_block;
    return false;
  }
  stream.issue([&](CUstream handle, u64 value) { schedule_->launch(run, stream, handle, value); },
               {.waiting_blocks = survey_.waiting_blocks,
                .estimate = request_sample(times_->as_schedule, run.rounds),
                .owner = times_});
  return true;
}

}  // namespace ringlane::cuda
