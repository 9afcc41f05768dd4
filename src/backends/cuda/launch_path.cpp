#include "backends/cuda/launch_path.hpp"

#include <algorithm>
#include <atomic>

#include "backends/cuda/context.hpp"

namespace ringlane::cuda {
namespace {

// The driver blocks a thread that gets about 1,000 launches ahead of the GPU. The batch thread
// serves all streams, so it stays well below that, and counts a batch's nodes as a quarter each.
constexpr u64 kMaxLoad = 512;
constexpr u64 kLoadPerMark = 128;
constexpr u64 kNodesPerLoad = 4;

constexpr std::pair<KernelGraph*, std::size_t> kAlone{nullptr, 1};

}  // namespace

void LaunchPath::append(const Call& call, u64 value, Hints hints) {
  filling_.list.push_back({&call.kernel, call.extents, hints, filling_.arguments.size(), value});
  filling_.arguments.insert(filling_.arguments.end(), call.arguments.begin(), call.arguments.end());
  appended_.store(appended_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

void LaunchPath::take_pending() {
  if (next_ == taken_.list.size()) {
    taken_.list.clear();
    taken_.arguments.clear();
    next_ = 0;
    std::swap(taken_, filling_);
  }
}

Call LaunchPath::call_at(std::size_t index) const {
  const Launch& launch = taken_.list[index];
  return {*launch.kernel, launch.extents,
          std::span(taken_.arguments)
              .subspan(launch.offset, launch.kernel->description.argument_bytes)};
}

bool LaunchPath::issue_next() {
  if (next_ == taken_.list.size()) {
    return false;
  }
  if (taken_.list[next_].hints.marks_first || load_ - marked_load_ >= kLoadPerMark) {
    mark();
  }
  const std::optional<CUlaunchAttribute> attribute = context_.priority_override();
  const auto [chain, count] = attribute ? kAlone : try_prepare_batch();
  const auto launches = std::span(taken_.list).subspan(next_, count);
  const bool is_proven = std::ranges::all_of(launches, &Kernel::is_sure_to_end, &Launch::kernel);
  // One more, since a timed kernel's own value is on the clock kernel that follows it.
  const auto admission =
      is_proven ? std::shared_lock<std::shared_mutex>() : admit_unproven(launches.back().value + 1);
  if (chain == nullptr || chain->launch(stream_) != CUDA_SUCCESS) {
    for (std::size_t index = 0; index < count; ++index) {
      launch_now(call_at(next_ + index), stream_, attribute);
    }
  }
  next_ += count;
  load_ += 1 + count / kNodesPerLoad;
  issued_.store(launches.back().value, std::memory_order_release);
  issued_calls_.store(issued_calls_.load(std::memory_order_relaxed) + count);
  return true;
}

std::shared_lock<std::shared_mutex> LaunchPath::admit_unproven(u64 value) {
  std::shared_lock admission(context_.unproven_work_mutex);
  last_unproven_.store(value, std::memory_order_relaxed);
  return admission;
}

/// Returns a chain that holds the next launches, and their number; or kAlone.
std::pair<KernelGraph*, std::size_t> LaunchPath::try_prepare_batch() {
  const std::span<const Launch> rest = std::span(taken_.list).subspan(next_);
  if (const std::size_t count = rest.front().hints.together; count != 0) {
    KernelGraph* const chain = try_prepare_chain(measuring_chain_, count, true);
    return chain != nullptr ? std::pair{chain, count} : kAlone;
  }
  row_.clear();
  bool is_dependent = rest.size() > 1;
  for (const Launch& launch :
       rest.first(std::min<std::size_t>(rest.size(), executor::kMaxBatchNodes))) {
    const bool starts_another = launch.hints.marks_first || launch.hints.together != 0;
    if (!row_.empty() && (starts_another || !launch.kernel->can_be_batched ||
                          !rest.front().kernel->can_be_batched)) {
      break;
    }
    row_.push_back(launch.kernel->id);
    is_dependent &= launch.hints.is_dependent;
  }
  auto& [planner, chains] = batches_[is_dependent ? 1 : 0];
  const BatchPlanner::Plan plan = planner.plan(row_, rest.front().hints.is_first);
  if (!plan.chain) {
    return kAlone;
  }
  if (plan.is_new) {
    chains[*plan.chain] = nullptr;
  }
  if (KernelGraph* chain = try_prepare_chain(chains[*plan.chain], plan.count,
                                             plan.is_first_of_its_length, is_dependent)) {
    return {chain, plan.count};
  }
  planner.forget(*plan.chain);
  return kAlone;
}

/// Makes the chain if it is null. If the driver refuses anything, launches will do instead.
KernelGraph* LaunchPath::try_prepare_chain(std::unique_ptr<KernelGraph>& chain, std::size_t count,
                                           bool is_patient, bool is_dependent) try {
  if (chain) {
    for (u32 node = 0; node < count; ++node) {
      chain->rewrite(node, call_at(next_ + node));
    }
    return chain.get();
  }
  const auto make = [&] {
    chain = std::make_unique<KernelGraph>(is_dependent);
    for (u32 node = 0; node < count; ++node) {
      const Call call = call_at(next_ + node);
      const u32 previous = node - 1;
      chain->add(&call, {&previous, node == 0 ? 0U : 1U});
    }
    chain->instantiate();
  };
  try_make_graph(make, is_patient);
  return chain.get();
} catch (const Error&) {
  chain = nullptr;
  return nullptr;
}

bool LaunchPath::try_make_graph(const std::function<void()>& make, bool is_patient) {
  constexpr u32 kMaxDrains = 12;  // Each leaves the GPU idle for as long as making a graph takes.
  if (call_if_nothing_waits(context_, make)) {
    return true;
  }
  if (!is_patient || drains_ == kMaxDrains || context_.waiting_blocks.load() != 0) {
    return false;
  }
  ++drains_;
  for (detail::Backoff backoff(detail::Awaited::device, kGraphPatience);
       driver().cuStreamQuery(stream_) == CUDA_ERROR_NOT_READY && backoff.pause();) {
    backoff.hurry();
  }
  return call_if_nothing_waits(context_, make);
}

void LaunchPath::drop_graphs() {
  batches_ = {};
  drains_ = 0;
  measuring_chain_ = nullptr;
}

bool LaunchPath::has_room() {
  if (load_ - completed_load_ >= kMaxLoad) {
    poll_events();
  }
  was_full_.store(load_ - completed_load_ >= kMaxLoad && !marks_.empty(),
                  std::memory_order_relaxed);
  return !was_full();
}

void LaunchPath::note_issued(u64 value) {
  issued_.store(value, std::memory_order_release);
  if (++load_ - marked_load_ >= kLoadPerMark) {
    mark();
  }
}

void LaunchPath::mark() {
  const u64 value = issued();
  const u64 completed = std::atomic_ref(*word_).load(std::memory_order_acquire);
  while (!marks_.empty() && marks_.front().value <= completed) {
    completed_load_ = marks_.front().load;
    marks_.pop_front();
  }
  marked_load_ = load_;
  if (completed >= value) {
    completed_load_ = load_;
  } else if (!has_event_for(value)) {
    marks_.push_back({value, load_, context_.events.record(stream_)});
  }
  has_marks_.store(!marks_.empty(), std::memory_order_release);
}

Event LaunchPath::event_for(u64 value) {
  if (!has_event_for(value)) {
    mark();
  }
  const auto first = std::ranges::lower_bound(marks_, value, {}, &Mark::value);
  return first != marks_.end() ? first->event : nullptr;
}

void LaunchPath::poll_events() {
  for (; !marks_.empty(); marks_.pop_front()) {
    const Mark& oldest = marks_.front();
    if (std::atomic_ref(*word_).load(std::memory_order_acquire) < oldest.value) {
      if (driver().cuEventQuery(oldest.event.get()) != CUDA_SUCCESS) {
        break;
      }
      publish(oldest.value);
    }
    completed_load_ = oldest.load;
  }
  has_marks_.store(!marks_.empty(), std::memory_order_release);
}

// A later resident run may be writing the word meanwhile. The host's atomics do exclude a device's
// plain writes, so the word never goes back.
void LaunchPath::publish(u64 value) {
  const std::atomic_ref word(*word_);
  for (u64 seen = word.load(); seen < value && !word.compare_exchange_weak(seen, value);) {
  }
  detail::notify(word_, value);
}

}  // namespace ringlane::cuda
