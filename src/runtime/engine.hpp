#pragma once

#include <thread>
#include <unordered_map>
#include <unordered_set>

#include "runtime/record.hpp"
#include "runtime/resident.hpp"

namespace ringlane::detail {

/// "250 ms", "2 s".
std::string format_duration(Timeout timeout);

/// Looks after every task that is more than a packet in a ring: those with dependencies, signals or
/// callbacks, launches, copies, host functions and graphs.
///
/// It gives the device what the device can resolve by itself, as packets that wait, and holds the
/// rest. Failures all begin on the host, so the device never passes one on: before a failed task's
/// end can show, the engine has withdrawn its dependants from their rings.
///
/// The public functions are thread-safe. The private ones need `mutex_`.
class Engine final : public Supervisor {
 public:
  explicit Engine(DeviceState& device);

  void open();
  /// Cancels what has not started and waits a while for the rest. Returns whether all of it ended.
  bool close();

  // engine_lanes.cpp

  std::shared_ptr<QueueState> make_queue(QueueOptions options);
  /// Its tasks go on, and then its lane and its memory are freed.
  void abandon(const std::shared_ptr<QueueState>& queue);
  /// Blocks until the ring has room for `count` more packets.
  void await_room(QueueState& queue, u64 count);
  std::shared_ptr<ChildLane> child_lane(QueueState& queue);
  /// For GraphImage.
  bool has_lanes_to_spare();
  std::vector<u32> admit_graph(std::size_t lanes, u64 width);
  void dismiss_graph(const std::vector<u32>& lanes, u64 width);

  // engine_submit.cpp

  Task submit(QueueState& queue, Submission&& submission);
  /// A task outside any queue, that ends when any of `tasks` has succeeded.
  Task join_any(const std::vector<Task>& tasks);
  Task so_far(QueueState& queue);
  /// A task outside any queue, that ends when the stream's present work has.
  Task follow_stream(NativeStream stream);
  void hold_stream(const Task& task, NativeStream stream);
  void on_completion(const Task& task, std::function<void(const CausePtr&)> callback);

  // engine_start.cpp

  bool call(u64 node) override;

  // engine_failure.cpp

  bool cancel(const Task& task);
  /// Notes that a wait on the queue, or on one of its tasks, is throwing `cause`.
  void report(QueueState& queue, const CausePtr& cause);
  void packet_failed(const void* slots, u64 position, abi::u16 entry, std::string cause) override;
  void launch_failed(void* task, std::string cause) override;

  // engine_run.cpp

  void stream_advanced() override;
  /// A signal has changed.
  void notice();
  /// Retires what has ended, without waiting for the dispatcher to.
  void retire_ended();
  /// A task of the queue that was submitted before `serial` and has not ended.
  RecordPtr unended(QueueState& queue, u64 serial);
  /// The first failure in the queue that no wait has thrown.
  CausePtr unreported(QueueState& queue);
  /// Why nothing can run any more, if that is so.
  [[nodiscard]] CausePtr doom() const;

  // engine_report.cpp

  std::string dump(std::size_t max_tasks);
  std::string title(const Task& task);
  /// Throws the Error of a wait for `awaited` that has run out, with what is stuck.
  [[noreturn]] void time_out(const std::string& awaited, Timeout timeout);
  /// Moves the times of all tasks that have ended into the trace.
  void collect_times();
  std::optional<TaskTimes> times(const Task& task);

 private:
  using Lock = std::unique_lock<SpinningMutex>;

  struct Dependency {
    RecordPtr record;
    bool inherits_failure;
  };
  /// A task of another device, and the gate that stands for it here.
  struct Crossing {
    Task task;
    RecordPtr gate;
    bool inherits_failure;
  };
  struct Draft;
  struct Withdrawal;

  /// The held records that wait on one signal.
  struct SignalWatch {
    std::shared_ptr<SignalState> signal;
    u64 seen = 0;
    bool stale = false;  // Not all of them have been compared with `seen`.
    std::multimap<u64, RecordPtr> thresholds;
    std::vector<RecordPtr> others;

    [[nodiscard]] bool empty() const { return thresholds.empty() && others.empty(); }
  };

  // engine_lanes.cpp

  void open_ring(QueueState& queue);
  bool tend_queues();
  bool close_queue(QueueState& queue);

  // engine_submit.cpp

  RecordPtr submit_one(QueueState& queue, Submission&& submission, const RecordPtr& leader);
  RecordPtr enlist(QueueState& queue, Work&& work);
  RecordPtr record_of(const Task& task);
  RecordPtr promote(QueueState& queue, u64 number);
  void depend(Draft& draft, const Task& task, bool inherits_failure);
  void depend(Draft& draft, const RecordPtr& record, bool inherits_failure);
  void follow_dataflow(Draft& draft, const std::vector<Touch>& touches);
  void follow_queue(Draft& draft);
  void delegate(Draft& draft);
  void link(Draft& draft);
  void cross(std::vector<Crossing>& crossings);

  // engine_start.cpp

  [[nodiscard]] bool can_wait_on_device(const Record& record) const;
  protocol::Wait wait_for(Record& record);
  Record::Words& words_of(Record& record);
  std::vector<Packet> packets_of(Record& record, const Ring* ring);
  void place(const RecordPtr& record, const std::shared_ptr<Ring>& ring);
  void placed(const RecordPtr& record);
  bool place_aside(const RecordPtr& record, std::size_t limit);
  bool place_unordered(const RecordPtr& record);
  bool issue(const RecordPtr& record);
  Channel* channel_for(QueueState& queue);
  void run_on_host(const RecordPtr& record);  // Takes the lock itself.
  void start_node(u64 node);

  // engine_run.cpp

  void advance(const RecordPtr& record);
  bool start(const RecordPtr& record);
  void watch(const RecordPtr& record, Milestone end);
  void finish(const RecordPtr& record);
  void end(Record& record);
  void retire(const RecordPtr& record);
  void discard(Work&& work);
  void set_eager(Record& record, bool eager);
  bool retire_passed();
  bool start_ready();

  // engine_failure.cpp

  /// The record must be known not to start, or to have started and not yet shown its end.
  void fail(const RecordPtr& record, const CausePtr& cause, bool started);
  void fail_one(const RecordPtr& record, bool started, Withdrawal& withdrawal);
  void fail_behind(QueueState& queue, std::pair<u64, u64> rank, Withdrawal& withdrawal);
  /// Makes sure that the record never starts, unless it has. Returns whether that worked.
  bool stop(const RecordPtr& record);
  void fail_if_unmet(const RecordPtr& record, bool timed_out);
  void abort_run(const RecordPtr& run, const CausePtr& cause);
  void abort_if_hopeless(const RecordPtr& run);
  void end_everything(const CausePtr& cause, bool can_free);

  // engine_dispatch.cpp

  void dispatch();
  bool poll(bool rung);  // Takes the lock itself.
  bool poll_signals();
  void fail_waiters_of_failed_signals();
  bool poll_backlogs();
  bool tend(std::int64_t now);  // Takes the lock itself.
  void tend_deadlines(std::int64_t now);
  void sweep_signal_watches();
  void tend_executor(std::int64_t now);
  void wake_for_conditions(bool only_note);
  void lose(const std::string& fault);
  void freeze();
  bool is_still();  // Takes the lock itself.

  // engine_report.cpp

  void collect(QueueState& queue);
  void trace(Record& record);
  std::string describe(const Record& record);
  std::string kernel_name(const QueueState& queue, u64 number);
  std::string kernels_in_flight();

  DeviceState& device_;
  Resident& resident_;
  SpinningMutex mutex_;

  std::vector<std::shared_ptr<QueueState>> queues_;  // Until they have closed.
  std::shared_ptr<QueueState> internal_;
  u64 queue_count_ = 0;

  std::list<RecordPtr> live_;  // Not retired, oldest first.
  std::deque<RecordPtr> unblocked_;
  std::unordered_map<const u64*, std::multimap<u64, RecordPtr>> watches_;
  std::unordered_map<const SignalState*, SignalWatch> signal_watches_;
  bool waiter_left_ = false;  // A record has retired that may still be in one of those.
  std::multimap<std::int64_t, RecordPtr> deadlines_;
  std::vector<std::shared_ptr<QueueState>> backlogged_;
  std::unordered_set<Record*> lane_waiters_;  // Placed, with conditions.
  std::int64_t doubt_ns_ = 0;                 // When their conditions are next taken for news.
  u64 signal_failures_seen_ = 0;

  std::array<std::deque<std::shared_ptr<Ring>>, 2> spare_rings_;  // Untimed and timed.
  std::size_t rings_aside_ = 0;                                   // In use.
  std::vector<std::unique_ptr<Channel>> spare_channels_;
  Children child_lanes_;
  std::size_t keeping_awake_ = 0;  // Records.
  std::size_t warm_queues_ = 0;

  // A graph's image can go at any moment, so it has a lock of its own to leave its lanes under.
  std::mutex graphs_mutex_;
  u64 graph_width_ = 0;
  std::vector<u32> dismissed_lanes_;

  std::atomic<std::size_t> eager_{0};
  std::atomic<bool> takes_times_{false};
  std::atomic<bool> has_records_{false};
  std::atomic<bool> doomed_{false};  // Set once, after doom_.
  CausePtr doom_;
  std::atomic<bool> stopping_{false};
  std::thread dispatcher_;
};

}  // namespace ringlane::detail
