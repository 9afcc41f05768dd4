#include "backends/cpu/executor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "executor/slot.hpp"
#include "runtime/failure.hpp"

namespace ringlane::cpu {
namespace {

using abi::Order;
using abi::u32;
using abi::u64;

constexpr u64 kBriefNs = 10'000;

u64 blocks_of(const Grid& grid) { return u64{grid.blocks[0]} * grid.blocks[1] * grid.blocks[2]; }

std::exception_ptr run_range(const Entry& entry, const Grid& grid, u64 first, u64 last,
                             ConductObserver* observer = nullptr) {
  std::optional<Workers::Working> working;
  if (!entry.may_wait_unseen) {
    working.emplace();
  }
  const std::optional<std::string> cause = run_blocks(*entry.kernel, grid, first, last, observer);
  return cause ? detail::make_error(ErrorCode::task_failed,
                                    fmt::format("kernel '{}' failed: {}", entry.name, *cause))
               : nullptr;
}

/// Whether so many blocks were brief when last seen.
bool was_brief(const Entry& entry, u64 blocks) {
  return blocks < kBriefNs && blocks * entry.block_ns.load(std::memory_order_relaxed) < kBriefNs;
}

/// Writes only when the pace has changed much, since all workers read it.
void note_pace(const Entry& entry, std::int64_t block_ns) {
  constexpr std::int64_t kNoiseNs = 20;
  const std::int64_t known_ns = entry.block_ns.load(std::memory_order_relaxed);
  if (block_ns > 2 * known_ns + kNoiseNs || 2 * block_ns < known_ns) {
    entry.block_ns.store(block_ns, std::memory_order_relaxed);
  }
}

}  // namespace

/// Keeps the first error that any thread gives it.
class FirstError {
 public:
  void add(std::exception_ptr error) {
    if (error && !is_set_.exchange(true)) {
      error_ = std::move(error);
    }
  }
  /// Once those threads are done.
  [[nodiscard]] std::exception_ptr get() const { return error_; }

 private:
  std::atomic<bool> is_set_{false};
  std::exception_ptr error_;
};

/// A grid whose blocks workers take, a chunk at a time and in ascending order.
class Executor::GridJob final : public SharedJob, public std::enable_shared_from_this<GridJob> {
 public:
  GridJob(Workers& workers, const Entry& entry, const Grid& grid, Priority priority)
      : workers_(workers),
        entry_(entry),
        grid_(grid),
        priority_(priority),
        blocks_(blocks_of(grid)) {
    constexpr u64 kChunksPerWorker = 8;  // Enough to even out blocks of unequal length.
    chunk_ = entry.may_wait ? 1 : std::max<u64>(1, blocks_ / (kChunksPerWorker * workers.count()));
  }

  std::exception_ptr run_as_owner() {
    // A kernel that may wait but was brief starts alone, and calls for help once it takes longer.
    if (entry_.may_wait && !entry_.may_wait_unseen && was_brief(entry_, blocks_)) {
      const std::int64_t start_ns = detail::now_ns();
      Waiter waiter(*this);
      run_chunks(&waiter, false);
      note_pace(entry_, (detail::now_ns() - start_ns) / static_cast<std::int64_t>(blocks_));
    } else {
      call_for_help();
      help();
    }
    close();
    return error_.get();
  }

 private:
  /// One worker's turn at a kernel that may wait.
  class Waiter final : public ConductObserver {
   public:
    explicit Waiter(GridJob& job) : job_(job), may_wait_(job.workers_) {}

    void start_block() {
      if (job_.entry_.may_wait_unseen) {
        may_wait_.suspect();
      }
    }

    void end_block() { may_wait_.end_block(); }

    void report(Conduct conduct) override {
      job_.call_for_help();
      if (!job_.entry_.may_wait_unseen) {
        may_wait_.report(conduct);
      }
    }

    void report_sleep() override {
      job_.call_for_help();
      may_wait_.suspect();
    }

   private:
    GridJob& job_;
    Workers::MayWait may_wait_;
  };

  /// Only the owner's first call does anything. Helpers come after it, through the workers' lock.
  void call_for_help() {
    if (!has_called_) {
      has_called_ = true;
      // If blocks may wait, even a single worker posts the job, for a thread that is added later.
      const u64 threads = std::max(workers_.count(), entry_.may_wait ? 2U : 1U);
      if (const u64 helpers = std::min(blocks_, threads) - 1; helpers != 0) {
        workers_.post(shared_from_this(), priority_, helpers);
      }
    }
  }

  void help() override {
    if (!entry_.may_wait) {
      return run_chunks(nullptr, true);
    }
    // A running block may wait for one that has not started. So while blocks are left, each helper
    // posts the job again, and a thread that is added later always finds it in the queue.
    if (next_.load(std::memory_order_relaxed) + 1 < blocks_) {
      workers_.post(shared_from_this(), priority_);
    }
    Waiter waiter(*this);
    run_chunks(&waiter, true);
  }

  void run_chunks(Waiter* waiter, bool times_first) {
    for (u64 first = 0; (first = next_.fetch_add(chunk_, std::memory_order_relaxed)) < blocks_;) {
      const u64 last = std::min(first + chunk_, blocks_);
      const bool is_timed = times_first && first == 0;
      const std::int64_t start_ns = is_timed ? detail::now_ns() : 0;
      if (waiter != nullptr) {
        waiter->start_block();
      }
      if (std::exception_ptr error = run_range(entry_, grid_, first, last, waiter)) {
        next_.store(blocks_, std::memory_order_relaxed);
        error_.add(std::move(error));
      }
      if (waiter != nullptr) {
        waiter->end_block();
      }
      if (is_timed) {
        note_pace(entry_, (detail::now_ns() - start_ns) / static_cast<std::int64_t>(last));
      }
    }
  }

  Workers& workers_;
  const Entry& entry_;
  const Grid& grid_;
  const Priority priority_;
  const u64 blocks_;
  u64 chunk_;
  bool has_called_ = false;
  std::atomic<u64> next_{0};
  FirstError error_;
};

/// Runs the tasks that a kernel submits, from before it starts.
class Executor::ChildJob final : public SharedJob, public std::enable_shared_from_this<ChildJob> {
 public:
  ChildJob(Executor& executor, std::span<abi::ChildRing* const> rings, Priority priority)
      : executor_(executor), rings_(rings), priority_(priority) {}

  std::exception_ptr run_as_owner(const Entry& parent, const Grid& grid) {
    Workers& workers = executor_.workers;
    workers.post(shared_from_this(), priority_, std::max(workers.count(), 2U) - 1);
    error_.add(executor_.run_grid(parent, grid, priority_));
    const auto is_drained = [](abi::ChildRing* ring) {
      return abi::load<Order::acquire>(&ring->unfinished) == 0;
    };
    for (detail::Backoff backoff(detail::Awaited::thread);
         !std::ranges::all_of(rings_, is_drained);) {
      if (run_children()) {
        backoff = detail::Awaited::thread;
      }
      backoff.pause();
    }
    is_over_.store(true);
    close();
    return error_.get();
  }

 private:
  void help() override {
    for (detail::Backoff backoff(detail::Awaited::thread); !is_over_.load(); backoff.pause()) {
      if (run_children()) {
        backoff = detail::Awaited::thread;
      } else if (backoff.has_ticked() && executor_.workers.is_needed_for()) {
        return executor_.workers.post(shared_from_this(), Priority::low);
      }
    }
  }

  /// Returns whether there were any.
  bool run_children() {
    bool any = false;
    abi::Packet packet;
    for (abi::ChildRing* ring : rings_) {
      while (const Entry* entry = executor_.take_child(*ring, packet)) {
        if (entry->may_wait && abi::load<Order::relaxed>(&ring->unfinished) > 1) {
          executor_.workers.post(shared_from_this(), priority_);
        }
        const Grid grid{{packet.grid_x, packet.grid_y, packet.grid_z},
                        {packet.block_x, packet.block_y, packet.block_z},
                        packet.shared_units * abi::kSharedUnitBytes,
                        packet.payload};
        error_.add(executor_.run_grid(*entry, grid, priority_));
        abi::fetch_add<Order::release>(&ring->unfinished, abi::kMinusOne);
        any = true;
      }
    }
    return any;
  }

  Executor& executor_;
  const std::span<abi::ChildRing* const> rings_;
  const Priority priority_;
  std::atomic<bool> is_over_{false};
  FirstError error_;
};

Grid grid_of(const Launch& launch, const void* arguments) {
  const auto extents = [](const Dim3& dim) {
    return std::array{static_cast<u32>(dim.x), static_cast<u32>(dim.y), static_cast<u32>(dim.z)};
  };
  return {extents(launch.grid), extents(launch.block), static_cast<u32>(launch.shared_bytes),
          arguments};
}

bool Executor::is_brief(const Entry& entry, u64 blocks) {
  return !entry.may_wait && was_brief(entry, blocks);
}

std::exception_ptr Executor::run(const Entry& entry, const Grid& grid, Priority priority,
                                 std::span<abi::ChildRing* const> children) {
  return children.empty()
             ? run_grid(entry, grid, priority)
             : std::make_shared<ChildJob>(*this, children, priority)->run_as_owner(entry, grid);
}

std::exception_ptr Executor::run_grid(const Entry& entry, const Grid& grid, Priority priority) {
  const u64 blocks = blocks_of(grid);
  if (!is_brief(entry, blocks)) {
    return std::make_shared<GridJob>(workers, entry, grid, priority)->run_as_owner();
  }
  // Reading the clock costs as much as the briefest tasks do, so only some of those are timed.
  constexpr u32 kTimedEvery = 8;
  thread_local u32 runs = 0;
  if (++runs % kTimedEvery != 0 && blocks == 1) {
    return run_range(entry, grid, 0, blocks);
  }
  const std::int64_t start_ns = detail::now_ns();
  std::exception_ptr error = run_range(entry, grid, 0, blocks);
  note_pace(entry, (detail::now_ns() - start_ns) / static_cast<std::int64_t>(blocks));
  return error;
}

const Entry* Executor::take_child(abi::ChildRing& ring, abi::Packet& packet) {
  if (abi::load<Order::relaxed>(&ring.head) == abi::load<Order::relaxed>(&ring.tail)) {
    return nullptr;
  }
  const std::scoped_lock lock(table_mutex_);
  const u64 head = ring.head;
  if (!executor::read_slot(ring.slots[head & (ring.capacity - 1)], head, packet)) {
    return nullptr;
  }
  abi::store<Order::relaxed>(&ring.head, head + 1);
  return table_[packet.entry];
}

std::uint16_t Executor::add_to_table(const Entry& entry) {
  const std::scoped_lock lock(table_mutex_);
  if (entry.number == 0) {
    const auto number = std::find(table_.begin() + 1, table_.end(), nullptr) - table_.begin();
    if (number > std::numeric_limits<std::uint16_t>::max()) {
      throw Error(ErrorCode::unsupported,
                  fmt::format("kernel '{}': running kernels can submit {} different ones; drop the "
                              "programs that are no longer needed",
                              entry.name, number - 1));
    }
    table_.resize(std::max<std::size_t>(table_.size(), number + 1));
    table_[number] = &entry;
    entry.number = number;
  }
  return entry.number;
}

void Executor::remove_from_table(const Entry& entry) {
  const std::scoped_lock lock(table_mutex_);
  table_[entry.number] = nullptr;
}

}  // namespace ringlane::cpu
