#include "backends/cpu/executor.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <utility>

#include "base/thread.hpp"
#include "executor/packets.hpp"
#include "executor/protocol/scheduler.hpp"

namespace ringlane::cpu {

using namespace protocol;

namespace {

/// Work shorter than this is over before another thread could be woken for a share of it.
constexpr std::int64_t kBriefNs = 10'000;
constexpr std::int64_t kUnknownNs = 1'000'000'000;

u64 blocks_of(const Grid& grid) { return u64{grid.blocks[0]} * grid.blocks[1] * grid.blocks[2]; }

}  // namespace

/// The Machine of protocol::Scheduler: one thread, which stages one packet at a time.
class Executor::Worker {
 public:
  static constexpr Order kReport = Order::release;
  static constexpr bool kReplaceIsSequential = true;
  static constexpr u64 kGlanceNs = 2'000;
  static constexpr u64 kPatienceNs = 0;

  Worker(Executor& executor, u32 id) : executor_(executor), id_(id) {}

  [[nodiscard]] u32 id() const { return id_; }
  [[nodiscard]] u32 workers() const { return executor_.workers_; }
  [[nodiscard]] State& state() const { return *executor_.state_; }
  [[nodiscard]] Roster& roster() const { return executor_.roster_; }
  u64 now() {
    if (reuses_ == 0) {
      time_ns_ = detail::now_ns();
    } else {
      --reuses_;
    }
    return time_ns_;
  }
  [[nodiscard]] LaneSetup& setup() { return setup_; }
  [[nodiscard]] const Packet& staged(u32 /*packet*/) const { return staged_; }
  static void keep(LaneSetup& kept, const LaneSetup& setup) { kept = setup; }

  static void first(auto function) { function(); }
  static auto once(auto function) { return function(); }
  static u32 each(u32 mask, auto function) {
    u32 results = 0;
    for (; mask != 0; mask &= mask - 1) {
      results |= function(lowest_bit(mask)) ? 1U << lowest_bit(mask) : 0;
    }
    return results;
  }
  static u32 gather(u32 bits) { return bits; }

  u32 fetch(const Course<Worker>& course) {
    const u64 position = course.position_of(0);
    const bool stamped = course.is_stamped();
    const Slot& slot = setup().slots[position & setup().mask];
    reuses_ = stamped ? 0 : reuses_;  // A queue's packets can take timestamps.
    // The last stamp first: it is written last. Sequential; see Course::reopen.
    for (u32 sector = kSectors; stamped && sector-- > 0;) {
      if (load<Order::sequential>(&slot.sectors[sector].stamp) != detail::stamp_of(position)) {
        be_polite();
        return 0;
      }
    }
    staged_ = detail::read_slot(slot);
    polls_ = 0;
    return 1;
  }

  u32 run(u32 /*first*/, u32 /*count*/, Course<Worker>& course) {
    course.detach(1);
    const u64 position = course.position_of(0);
    Entry& entry = executor_.entries_[staged_.entry];
    const void* arguments = staged_.payload;
    if ((staged_.flags & kLargeArguments) != 0) {
      std::memcpy(static_cast<void*>(&arguments), staged_.payload, sizeof arguments);
    }
    const Grid grid{{staged_.grid_x, staged_.grid_y, staged_.grid_z},
                    {staged_.block_x, staged_.block_y, staged_.block_z},
                    staged_.shared_units * kSharedUnitBytes,
                    arguments};
    const std::int64_t start_ns = setup_.times != nullptr ? detail::now_ns() : time_ns_;
    std::optional<std::string> failure = run_grid(entry, grid);
    const std::int64_t end_ns = time_end();
    note_pace(entry, end_ns - start_ns, blocks_of(grid));
    if (failure) {
      executor_.supervisor_->packet_failed(setup_.slots, position, staged_.entry,
                                           std::move(*failure));
      if (!course.is_lane()) {
        course.poison();
      }
    }
    if (setup_.times != nullptr) {
      const auto start = static_cast<u64>(start_ns);
      setup_.times[position & setup_.mask] = {start, start, static_cast<u64>(end_ns)};
    }
    if (course.ordered()) {
      course.finished_through(1);
    } else {
      course.finished(0, 1);
    }
    return 1;
  }

  static void release(u8 /*flags*/) {}  // Every report releases.
  static void tell_host(u64* word, u64 value) {
    store<kReport>(word, value);
    detail::announce(word, value);
  }
  static void changed(const u64* word) { detail::announce(word); }
  [[nodiscard]] bool call(u64 node) {
    const bool succeeded = executor_.supervisor_->call(node);
    time_end();
    return succeeded;
  }

  /// Every other time, so that the scheduler gets to look for other work between chunks.
  bool help() {
    helped_ = !helped_ && executor_.open_jobs_.load(std::memory_order_relaxed) != 0 &&
              while_absent([&] { return executor_.help(); });
    return helped_;
  }

  [[nodiscard]] bool paused(u64 /*now_ns*/) const {
    return executor_.closing_.load(std::memory_order_relaxed);
  }
  static void listen(const Control& /*control*/) {}
  [[nodiscard]] bool keeps_warm() const {
    return !executor_.parked_.load(std::memory_order_relaxed);
  }

  [[nodiscard]] u64 hold_ns() const { return restless() ? ~u64{0} : kSpinNs; }

  /// Spins for a while, then sleeps. Nothing tells a sleeper of a word that hardware wrote, or of a
  /// lane whose holder has started a long task, so one of them, the sentry, looks often.
  void rest(u64 idle_ns) {
    constexpr std::int64_t kSentryNs = 200'000;
    constexpr std::int64_t kDozeNs = 5'000'000;
    if (idle_ns < kSpinNs || restless()) {
      be_polite();
      return;
    }
    const std::uint32_t ticket = executor_.bell_.ticket();
    if (executor_.open_jobs_.load() != 0 || executor_.closing_.load()) {
      return;
    }
    while_absent([&] {
      if (best_offer(state().offers) < kPriorities) {
        return false;
      }
      if (executor_.parked_.load()) {
        executor_.bell_.sleep(ticket, detail::kNever);
      } else if (executor_.has_sentry_.exchange(true)) {
        executor_.bell_.sleep(ticket, kDozeNs);
      } else {
        executor_.bell_.sleep(ticket, kSentryNs);
        executor_.has_sentry_.store(false);
      }
      return true;
    });
  }

  void wake_peer() const {
    const u64 present = load<Order::relaxed>(&roster().present);
    if (count_bits(present) < workers() && (present & ~load<Order::relaxed>(&roster().busy)) == 0) {
      executor_.bell_.ring(1);
    }
  }

  static void hesitate() {
    constexpr std::int64_t kHesitationNs = 1'000;
    for (const std::int64_t end_ns = detail::now_ns() + kHesitationNs; detail::now_ns() < end_ns;) {
      detail::relax();
    }
  }

 private:
  /// About as long as sleeping and being woken would take.
  static constexpr u64 kSpinNs = 50'000;

  [[nodiscard]] bool restless() const {
    return executor_.dedicated_ && !executor_.parked_.load(std::memory_order_relaxed);
  }

  /// Reading the clock costs as much as a small task, so the reading at a task's end also serves
  /// the scheduler's steps from there to the start of the next strand.
  std::int64_t time_end() {
    constexpr u32 kSteps = 3;
    reuses_ = kSteps;
    return time_ns_ = detail::now_ns();
  }

  /// There may be more spinning threads than cores, and the one that has work to give must run.
  void be_polite() {
    constexpr u32 kPollsPerYield = 32;
    if (++polls_ % kPollsPerYield == 0) {
      sched_yield();
    } else {
      detail::relax();
    }
  }

  /// Calls `function` while not counting as a lookout.
  bool while_absent(auto function) const {
    const u64 bit = u64{1} << id_;
    fetch_and<Order::sequential>(&roster().present, ~bit);
    const bool result = function();
    fetch_or<Order::sequential>(&roster().present, bit);
    return result;
  }

  std::optional<std::string> run_grid(const Entry& entry, const Grid& grid) const {
    const Kernel& kernel = *entry.kernel.load(std::memory_order_acquire);
    const u64 blocks = blocks_of(grid);
    const auto block_ns = static_cast<u64>(entry.block_ns.load(std::memory_order_relaxed));
    if (blocks < kBriefNs && block_ns * blocks < kBriefNs) {
      return run_blocks(kernel, grid, 0, blocks);
    }
    wake_peer();  // To watch the lanes meanwhile.
    return blocks == 1 ? run_blocks(kernel, grid, 0, 1) : executor_.share_grid(kernel, grid);
  }

  /// Writes only when the pace has changed much, since all workers read it.
  static void note_pace(Entry& entry, std::int64_t elapsed_ns, u64 blocks) {
    constexpr std::int64_t kNoiseNs = 200;
    const auto seen_ns = static_cast<std::int64_t>(blocks == 1 ? elapsed_ns : elapsed_ns / blocks);
    const std::int64_t known_ns = entry.block_ns.load(std::memory_order_relaxed);
    if (seen_ns > 2 * known_ns + (blocks == 1 ? kNoiseNs : 0) || 2 * seen_ns < known_ns) {
      entry.block_ns.store(seen_ns, std::memory_order_relaxed);
    }
  }

  Executor& executor_;
  u32 id_;
  u32 polls_ = 0;
  u32 reuses_ = 0;  // Of time_ns_.
  bool helped_ = false;
  std::int64_t time_ns_ = 0;
  LaneSetup setup_{};
  Packet staged_{};
};

void Executor::attach(State* state, detail::Supervisor& supervisor) {
  state_ = state;
  supervisor_ = &supervisor;
  threads_.reserve(workers_);
  try {
    for (u32 id = 0; id < workers_; ++id) {
      const std::string purpose = fmt::format("worker {} of {}", id + 1, workers_);
      threads_.push_back(start_thread(purpose, [this, id] {
        Worker worker(*this, id);
        Scheduler<Worker>(worker).work();
      }));
    }
  } catch (...) {
    detach();  // The caller is about to free `state`.
    throw;
  }
}

void Executor::resume() {
  parked_.store(false);
  bell_.ring();
}

bool Executor::stopped() const {
  return parked_.load() && load<Order::acquire>(&roster_.busy) == 0;
}

void Executor::detach() {
  closing_.store(true);
  bell_.ring();
  for (std::thread& thread : std::exchange(threads_, {})) {
    thread.join();
  }
}

void Executor::nudge() {
  // A worker that is awake looks around between tasks, and wakes another before a long one.
  if (load<Order::sequential>(&roster_.present) == 0) {
    bell_.ring(1);
  }
}

std::optional<std::uint16_t> Executor::enter(const Kernel& kernel) {
  for (u32 index = 0; index < kMaxEntries; ++index) {
    const Kernel* none = nullptr;
    if (entries_[index].kernel.compare_exchange_strong(none, &kernel)) {
      entries_[index].block_ns.store(kUnknownNs, std::memory_order_relaxed);
      return index;
    }
  }
  return std::nullopt;
}

void Executor::remove(std::uint16_t entry) { entries_[entry].kernel.store(nullptr); }

void Executor::close_job(Job& job) {
  const std::scoped_lock lock(mutex_);
  open_jobs_ -= std::erase(jobs_, &job);
}

bool Executor::run_chunk(Job& job) {
  const u64 first = job.next.fetch_add(job.chunk, std::memory_order_relaxed);
  if (first >= job.blocks) {
    return false;
  }
  if (first + job.chunk >= job.blocks) {
    close_job(job);  // Or idle workers would spin for as long as the last chunk takes.
  }
  if (auto failure =
          run_blocks(job.kernel, job.grid, first, std::min(first + job.chunk, job.blocks))) {
    job.next.store(job.blocks, std::memory_order_relaxed);
    const std::scoped_lock lock(mutex_);
    job.failure = job.failure ? job.failure : std::move(failure);
  }
  return true;
}

std::optional<std::string> Executor::share_grid(const Kernel& kernel, const Grid& grid) {
  constexpr u64 kChunksPerWorker = 8;  // Enough to even out blocks of unequal length.
  const u64 blocks = blocks_of(grid);
  Job job{kernel, grid, blocks, std::max<u64>(1, blocks / (kChunksPerWorker * workers_))};
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(&job);
    ++open_jobs_;
  }
  if (blocks > 1) {
    bell_.ring(static_cast<int>(std::min<u64>(blocks - 1, workers_)));
  }
  while (run_chunk(job)) {
  }
  close_job(job);
  // Pairs with the release in help(): the task's report then covers the helpers' blocks.
  for (detail::Backoff backoff(true); job.helpers.load(std::memory_order_acquire) != 0;) {
    backoff.pause();
  }
  return std::move(job.failure);
}

bool Executor::help() {
  Job* job = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(jobs_, [](const Job* open) {
      return open->next.load(std::memory_order_relaxed) < open->blocks;
    });
    if (found == jobs_.end()) {
      return false;
    }
    job = *found;
    job->helpers.fetch_add(1, std::memory_order_relaxed);
  }
  run_chunk(*job);
  job->helpers.fetch_sub(1, std::memory_order_release);
  return true;
}

}  // namespace ringlane::cpu
