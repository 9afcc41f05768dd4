#include "backends/cpu/segment.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/host_memory.hpp"

namespace ringlane::cpu {
namespace {

using abi::u32;
using abi::u64;

std::exception_ptr perform(const detail::Work& work, Executor& executor) try {
  if (const auto* kernel = work.as<detail::KernelWork>()) {
    const detail::KernelCall call = kernel->call();
    alignas(16) std::array<std::byte, kMaxArgumentBytes> arguments;
    std::ranges::copy(call.arguments, arguments.begin());
    return executor.run(entry_of(call.kernel), grid_of(call.launch, arguments.data()),
                        Priority::normal);
  }
  const Workers::Working working;
  if (const auto* host = work.as<detail::HostWork>()) {
    (*host->function)();
  } else if (const auto* copy = work.as<detail::CopyWork>()) {
    std::memcpy(copy->to.address(), copy->from.address(), copy->from.size);
  } else if (const auto* fill = work.as<detail::FillWork>()) {
    fill_pattern(fill->to.address(), fill->to.size, fill->pattern);
  } else if (const auto* update = work.as<detail::SignalUpdate>()) {
    detail::Wakeups wakeups;
    update->signal->apply(update->request, update->value, wakeups);
  }
  return nullptr;
} catch (...) {
  return std::current_exception();
}

void skip(const detail::Work& work, const std::exception_ptr& error) {
  if (const auto* update = work.as<detail::SignalUpdate>()) {
    detail::Wakeups wakeups;
    update->signal->set_failure(error, wakeups);
  }
}

}  // namespace

/// The rounds of one run. A worker goes on with a successor of the node that it has finished, and
/// leaves any others for helpers.
class Segment::Rounds final : public SharedJob, public std::enable_shared_from_this<Rounds> {
 public:
  explicit Rounds(Segment& segment) : segment_(segment), workers_(segment.executor_.workers) {}

  /// Runs every node once.
  std::exception_ptr run_as_owner() {
    sinks_left_.store(segment_.sinks_, std::memory_order_relaxed);
    for (const u32 source : std::span(segment_.sources_).subspan(1)) {
      offer(source);
    }
    follow(segment_.sources_.front());
    for (detail::Backoff backoff(detail::Awaited::thread);
         sinks_left_.load(std::memory_order_acquire) != 0;) {
      if (run_offers()) {
        backoff = detail::Awaited::thread;
      } else {
        backoff.pause();
      }
    }
    return error();
  }

  void end() {
    is_over_.store(true, std::memory_order_relaxed);
    close();
  }

 private:
  void help() override {
    // Another node often becomes ready within microseconds.
    const detail::Backoff brief(detail::Awaited::thread, Timeout(kSpinNs / 2));
    for (detail::Backoff backoff = brief; !is_over_.load(std::memory_order_relaxed);) {
      if (run_offers()) {
        backoff = brief;
      } else if (workers_.is_needed_for() || !backoff.pause()) {
        break;
      }
    }
    --helpers_;
    run_offers();  // Whoever offered one meanwhile still counted on this worker.
  }

  void offer(u32 node) {
    {
      const std::scoped_lock lock(lock_);
      offers_.push_back(node);
      has_offers_.store(true);
    }
    // A node that waits may be waiting for this one, which then needs a thread beyond the usual.
    if (helpers_.load() + 1 <
        (segment_.has_waiting_kernels_ ? Workers::kMaxThreads : workers_.count())) {
      ++helpers_;
      workers_.post(shared_from_this(), Priority::normal);
    }
  }

  /// Returns whether there were any.
  bool run_offers() {
    bool any = false;
    while (has_offers_.load()) {
      std::unique_lock lock(lock_);
      if (!offers_.empty()) {
        const u32 node = offers_.front();
        offers_.pop_front();
        has_offers_.store(!offers_.empty(), std::memory_order_relaxed);
        lock.unlock();
        follow(node);
        any = true;
      }
    }
    return any;
  }

  void follow(u32 first) {
    for (std::optional next = first; next;) {
      const u32 index = *std::exchange(next, std::nullopt);
      Node& node = segment_.nodes_[index];
      const bool has_failed = !run_node(node);
      const u32 end = segment_.nodes_[index + 1].first_successor;
      for (u32 edge = node.first_successor; edge < end; ++edge) {
        if (const u32 successor = segment_.successors_[edge]; arrive(successor, has_failed)) {
          next ? offer(successor) : void(next = successor);
        }
      }
      if (node.first_successor == end) {
        sinks_left_.fetch_sub(1, std::memory_order_release);
      }
    }
  }

  /// Returns whether it succeeded.
  bool run_node(Node& node) {
    const bool is_skipped = (node.arrivals.load(std::memory_order_relaxed) & kSkipped) != 0;
    node.arrivals.store(0, std::memory_order_relaxed);  // For the next round.
    if (is_skipped) {
      skip(*node.work, error());
      return false;
    }
    std::exception_ptr failure = perform(*node.work, segment_.executor_);
    if (failure) {
      const std::scoped_lock lock(lock_);
      error_ = error_ ? error_ : failure;
    }
    return !failure;
  }

  /// Returns whether this was the node's last predecessor.
  bool arrive(u32 index, bool has_failed) {
    Node& node = segment_.nodes_[index];
    if (has_failed) {
      node.arrivals.fetch_or(kSkipped, std::memory_order_relaxed);
    }
    return node.predecessors == 1 ||
           (node.arrivals.fetch_add(1, std::memory_order_acq_rel) & ~kSkipped) + 1 ==
               node.predecessors;
  }

  std::exception_ptr error() {
    const std::scoped_lock lock(lock_);
    return error_;
  }

  Segment& segment_;
  Workers& workers_;
  alignas(64) std::atomic<u32> sinks_left_{0};
  std::atomic<bool> is_over_{false};
  std::atomic<u32> helpers_{0};  // That have been called, and have not left.
  alignas(64) detail::SpinLock lock_;
  std::atomic<bool> has_offers_{false};
  std::deque<u32> offers_;
  std::exception_ptr error_;
};

Segment::Segment(Executor& executor, const detail::SegmentPlan& plan)
    : executor_(executor), nodes_(plan.size() + 1), successors_(plan.sources.size()) {
  // Each offset goes from the end of its node's successors to their start as they are filled in.
  for (const u32 source : plan.sources) {
    ++nodes_[source].first_successor;
  }
  for (u32 index = 0, end = 0; index <= plan.size(); ++index) {
    sinks_ += index < plan.size() && nodes_[index].first_successor == 0 ? 1 : 0;
    nodes_[index].first_successor = end += nodes_[index].first_successor;
  }
  for (u32 index = plan.size(); index-- > 0;) {
    Node& node = nodes_[index];
    node.work = plan.nodes[index];
    node.predecessors = plan.predecessors(index).size();
    for (const u32 predecessor : plan.predecessors(index)) {
      successors_[--nodes_[predecessor].first_successor] = index;
    }
    if (node.predecessors == 0) {
      sources_.push_back(index);
    }
    if (const auto* kernel = node.work->as<detail::KernelWork>()) {
      has_waiting_kernels_ |= entry_of(*kernel->kernel->loaded).may_wait;
    }
  }
  std::ranges::reverse(sources_);
}

std::exception_ptr Segment::run(const detail::SegmentRun& run) {
  for (const auto& [index, work] : run.changes) {
    nodes_[index].work = work;
  }
  const std::int64_t start_ns = detail::now_ns();
  const auto rounds = std::make_shared<Rounds>(*this);
  std::exception_ptr error;
  has_stopped_ = false;
  for (u64 round = 0; round < run.rounds && !error && !has_stopped_; ++round) {
    error = rounds->run_as_owner();
    has_stopped_ = run.until && run.until->holds();
  }
  rounds->end();
  constexpr u64 kCommandNs = 1'000'000;
  most_rounds_ = std::max<u64>(1, kCommandNs * run.rounds / (detail::now_ns() - start_ns + 1));
  return error;
}

}  // namespace ringlane::cpu
