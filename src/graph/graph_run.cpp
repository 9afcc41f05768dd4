// Running a graph that takes the host to go from one unit or round to the next.
#include <fmt/core.h>

#include <algorithm>

#include "graph/executable.hpp"
#include "runtime/device_state.hpp"

namespace ringlane::detail {
namespace {

class GraphRun : public std::enable_shared_from_this<GraphRun> {
 public:
  explicit GraphRun(OperationPtr operation)
      : operation_(std::move(operation)),
        work_(*operation_->submission.work.as<GraphWork>()),
        changes_(work_.executable->distribute(work_.run.changes)),
        rounds_left_(work_.run.rounds) {}

  /// Submits the next round, or several if the graph is one segment that can take them.
  void submit(Wakeups& wakeups) {
    DeviceState& device = *operation_->device;
    const Segment* whole = only_segment();
    const bool is_settled = whole != nullptr && changes_.front().empty();
    const u64 rounds = std::min(rounds_left_, is_settled ? whole->most_rounds(has_until()) : 1);
    rounds_left_ -= rounds;

    ends_.clear();
    for (const Executable::Unit& unit : work_.executable->units()) {
      const OperationPtr task = device.internal_queue().make_operation();
      describe(task->submission, unit, rounds);
      ends_.push_back(task->queue->submit(task, false, wakeups));
    }

    const auto next = [self = shared_from_this()](Wakeups& more) { self->go_on(more); };
    if (rounds_left_ != 0 && std::ranges::all_of(ends_, std::mem_fn(&Timepoint::is_over))) {
      // Rounds that take no time would keep this thread, perhaps the user's, for ever.
      return device.post(Priority::normal, [next] {
        Wakeups more;
        next(more);
      });
    }
    operation_->queue->set_running_part(*operation_, device.when_over(ends_, next, wakeups));
  }

 private:
  [[nodiscard]] bool has_until() const { return work_.run.until.has_value(); }

  [[nodiscard]] const Segment* only_segment() const {
    return work_.executable->is_one_segment() ? work_.executable->units()[0].segment.get()
                                              : nullptr;
  }

  void describe(Submission& submission, const Executable::Unit& unit, u64 rounds) {
    const auto number = static_cast<u32>(ends_.size());
    const Work& work = *unit.plan.nodes.front();
    if (unit.is_segment) {
      submission.work = SegmentWork{work_.executable,
                                    number,
                                    {.changes = std::exchange(changes_[number], {}),
                                     .rounds = rounds,
                                     .until = rounds > 1 ? work_.run.until : std::nullopt,
                                     .repeats = work_.executable->is_one_segment()}};
    } else if (const auto* wait = work.as<SignalWait>()) {
      submission.waits = {*wait};
    } else if (const auto* update = work.as<SignalUpdate>()) {
      submission.updates = {*update};
    } else {
      submission.work = work;
    }
    for (const u32 predecessor : unit.predecessors) {
      submission.after.push_back({ends_[predecessor]});
    }
  }

  /// Once the device is closing, only the graph's own nodes can end a loop that has no limit.
  void check_not_endless() const {
    if (!has_until() || work_.run.rounds != Repeat{}.max_rounds ||
        !operation_->device->is_closing.load()) {
      return;
    }
    const auto changes_it = [&](const Executable::Unit& unit) {
      return std::ranges::binary_search(unit.signals, work_.run.until->signal);
    };
    if (std::ranges::none_of(work_.executable->units(), changes_it)) {
      const std::string message =
          fmt::format("{} was closed while a graph was repeated until {}",
                      operation_->device->info.id, work_.run.until->describe());
      fmt::print(stderr, "ringlane: {}\n", message);
      throw Error(ErrorCode::cancelled, message);
    }
  }

  void go_on(Wakeups& wakeups) {
    std::exception_ptr error;
    for (const Timepoint& end : ends_) {
      if (const FailurePtr failure = end.failure(); failure && !error) {
        error = failure->error;
      }
    }
    try {
      const Segment* whole = only_segment();
      const bool stops =
          error || rounds_left_ == 0 ||
          (has_until() && ((whole != nullptr && whole->has_stopped()) || work_.run.until->holds()));
      if (!stops) {
        check_not_endless();
        return submit(wakeups);
      }
    } catch (...) {
      error = std::current_exception();
    }
    operation_->queue->finish(operation_, error, wakeups);
  }

  const OperationPtr operation_;
  const GraphWork& work_;
  std::vector<NodeChanges> changes_;  // By unit. The first round takes them.
  u64 rounds_left_;
  std::vector<Timepoint> ends_;  // Of the present round's units.
};

}  // namespace

void run_graph(const OperationPtr& operation, Wakeups& wakeups) {
  try {
    std::make_shared<GraphRun>(operation)->submit(wakeups);
  } catch (...) {
    operation->queue->finish(operation, std::current_exception(), wakeups);
  }
}

}  // namespace ringlane::detail
