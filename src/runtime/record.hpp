// How the host keeps track of tasks. A plain resident kernel is only a number in its queue's ring.
// Every other task has a Record, and a plain one gets one when something comes to depend on it.
#pragma once

#include <deque>
#include <list>
#include <map>

#include "base/wait.hpp"
#include "runtime/trace.hpp"
#include "runtime/work.hpp"

namespace ringlane::detail {

class Recorder;

struct Status {
  bool ended = false;
  CausePtr cause{};  ///< If it has failed.
  Milestone next{};  ///< If it has not ended, and this has a word: what to watch.
};

/// What a Task points to.
class Completion {
 public:
  virtual ~Completion() = default;
  /// Any thread.
  [[nodiscard]] virtual Status status(u64 number) const = 0;
  [[nodiscard]] virtual QueueState& queue() = 0;
};

/// A Stream, with how much is in it.
struct Channel {
  std::unique_ptr<Stream> stream;
  Priority priority = Priority::normal;
  std::size_t in_flight = 0;
};

/// Unless a member says otherwise, it is guarded by the engine's lock.
struct Record final : Completion, std::enable_shared_from_this<Record> {
  enum class Stage : u8 {
    held,     ///< The host holds it until its dependencies have ended and its conditions hold.
    ready,    ///< It lacks only a slot, a stream or a thread.
    placed,   ///< In a ring; the device decides when it starts.
    started,  ///< On a stream or a thread.
    retired,  ///< Nothing will touch what it used.
  };

  struct Successor {
    RecordPtr record;
    bool inherits_failure;
  };

  /// Words of pinned host memory.
  struct Words {
    u64 streamed;  ///< Its stream has passed it.
    u64 beacon;    ///< It has ended. The host writes it, for lanes that wait.
    u64 started_ns;
    u64 ended_ns;
  };

  Record(std::shared_ptr<QueueState> owner_queue, Work&& task_work)
      : owner(std::move(owner_queue)), work(std::move(task_work)) {}

  [[nodiscard]] Status status(u64 number) const override;
  [[nodiscard]] QueueState& queue() override { return *owner; }

  /// Lets waiters watch the word for themselves, rather than wait for the dispatcher to see it.
  void show(Milestone end) {
    end_value = end.value;
    end_word.store(end.word, std::memory_order_release);
  }
  /// Its place in an ordered queue: what is not in the ring comes before the packet at its
  /// position.
  [[nodiscard]] std::pair<u64, u64> rank() const { return {first, ring ? ~u64{0} : serial}; }
  /// "task 'saxpy' (label) on queue 'main'".
  [[nodiscard]] std::string title() const;

  const std::shared_ptr<QueueState> owner;
  Work work;
  Name name;
  std::string label;
  u64 serial = 0;
  Stage stage = Stage::held;
  std::list<RecordPtr>::iterator in_engine;
  std::optional<std::list<RecordPtr>::iterator> in_queue;  ///< Until it ends.

  // Any thread reads these. `cause` is written once, before `failed`; a task that fails after it
  // has started does so before its word shows its end.
  std::atomic<const u64*> end_word{nullptr};
  u64 end_value = 0;
  std::atomic<bool> failed{false};
  CausePtr cause;
  u64 ended = 0;  ///< Atomic; a plain word, so that waiters can doze on it.

  // Order.
  std::vector<RecordPtr> predecessors;
  std::vector<Successor> successors;
  RecordPtr next_in_stream;  ///< May be issued as soon as this has been.
  std::size_t unmet = 0;     ///< Held: predecessors that it still waits for.
  std::vector<Await> waits;
  std::size_t waits_met = 0;  ///< Held.
  Timeout wait_timeout = kForever;
  std::optional<std::multimap<std::int64_t, RecordPtr>::iterator> in_deadlines;
  std::vector<Alter> updates;
  std::vector<Touch> touches;
  std::vector<std::function<void(const CausePtr&)>> callbacks;
  RecordPtr leader;  ///< If this only finishes another task, which users think of as this one.
  RecordPtr helper;  ///< A join that waits for what a lane cannot.

  // Placement. Its packets have the positions from `first` to before `number`.
  std::shared_ptr<Ring> ring;
  u64 first = 0;
  u64 main = 0;  ///< The position of the packet with which it starts.
  u64 number = 0;
  Channel* channel = nullptr;
  Block words;
  Block large_arguments;
  const Slot* resume_at = nullptr;  ///< For a graph's node: where its strand goes on.
  RecordPtr graph_run;

  bool awaited_by_lane = false;
  bool sends_messages = false;  ///< The device may do so on its behalf.
  bool eager = false;           ///< The dispatcher has to act promptly for it.
  bool keeps_awake = false;     ///< The device may find work for it that no host thread hears of.
  u64 conditions_seen = 0;      ///< A hash of which of `waits` held when the executor last looked.

  bool timed = false;
  TaskTimes times;
  std::vector<TaskKey> arrows;
  TaskKey key;
};

/// Aligned, so that the count of its Tasks, which lies in front of it, has a cache line to itself.
class alignas(64) QueueState final : public Completion,
                                     public std::enable_shared_from_this<QueueState> {
 public:
  QueueState(std::shared_ptr<DeviceState> owner, QueueOptions queue_options, u64 queue_id);

  /// For the task with this number in the ring.
  [[nodiscard]] Status status(u64 number) const override;
  [[nodiscard]] QueueState& queue() override { return *this; }

  /// Notes that the ring's tasks from `first` to `last` have failed.
  void mark_failed(u64 first, u64 last, const CausePtr& cause, bool started);
  [[nodiscard]] bool is_marked_failed(u64 number) const;
  /// Notes that whatever has not ended never will.
  void mark_lost(CausePtr cause);

  const std::shared_ptr<DeviceState> device;
  const QueueOptions options;
  const u64 id;
  const Name name;
  const std::shared_ptr<Ring> ring;
  u64 bit = 0;  ///< Its mark on the resources that it uses.

  /// Ordered and timed: what the ring's slots do not say. Written before the slot is.
  struct Note {
    std::int64_t submitted_ns = 0;
    const Name* name = nullptr;  ///< Null for a packet of a Record.
  };
  std::vector<Note> notes;

  /// Held by whoever submits a Record to an ordered queue, while it waits for room.
  std::mutex submit_mutex;
  /// Whether `records` or `unreported` may have entries, so that waits can often skip the lock.
  std::atomic<bool> eventful{false};
  /// While Queue::record runs. Only its thread submits then.
  Recorder* recorder = nullptr;

  // Guarded by the engine's lock.
  bool internal = false;  ///< The engine's own, for records that no user sees.
  bool opened = false;    ///< Its ring's lane is.
  bool closing = false;
  std::list<RecordPtr> records;           ///< Those that have not ended.
  std::map<u64, RecordPtr> ring_records;  ///< By number, until they retire.
  std::vector<RecordPtr> occupants;       ///< Unordered and timed: each slot's last.
  std::deque<RecordPtr> backlog;          ///< Ready, but short of a slot or a stream.
  RecordPtr last_outside;  ///< Ordered: its latest task outside the ring, until that retires.
  bool ring_follows_outside = true;    ///< A packet in the ring waits for that.
  std::map<u64, CausePtr> unreported;  ///< By Cause::id.
  std::vector<std::unique_ptr<Channel>> channels;
  std::shared_ptr<ChildLane> children;

 private:
  struct Failure {
    u64 first;
    CausePtr cause;
    bool started;
  };

  [[nodiscard]] const Failure* failure_of(u64 number) const;

  std::atomic<bool> troubled_{false};  // Whether there is anything below.
  mutable std::mutex trouble_mutex_;
  std::map<u64, Failure> failures_;  // By their last number.
  CausePtr lost_;
};

/// Waits until `status()` says that something has ended, or the time is up.
template <class F>
Status await_status(F status, Backoff& backoff) {
  while (true) {
    Status seen = status();
    if (seen.ended || !backoff.pause(seen.next.word, seen.next.value)) {
      return seen;
    }
  }
}

}  // namespace ringlane::detail
