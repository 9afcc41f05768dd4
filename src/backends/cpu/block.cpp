#include "backends/cpu/block.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <memory>
#include <thread>
#include <utility>

namespace ringlane::cpu {
namespace {

using namespace std::chrono_literals;

/// As on a GPU.
constexpr std::chrono::nanoseconds kLongestSleep = 1ms;
/// The system's timers are late by about this much, so a shorter wait only yields.
constexpr std::chrono::nanoseconds kTimerSlack = 60us;
/// A block that polls gives up its core this often, since the block that it waits for may need it.
constexpr std::chrono::nanoseconds kShareInterval = 100us;
/// In lockstep, the clock is read once in this many steps.
constexpr std::uint32_t kStepsPerShare = 256;

/// Lanes that poll may be waiting for later lanes of their own warp, and a GPU lets those run too.
/// They do so once the earlier lanes have made this many repeated reads in a row.
constexpr std::uint64_t kRepeatsBeforeOvertaking = 1U << 16U;
/// A wait need not repeat itself, so they also do after this many steps and accesses of any kind.
constexpr std::uint64_t kStepsBeforeOvertaking = 4096;
constexpr std::uint64_t kAccessesBeforeOvertaking = 1U << 20U;
/// So that lanes which sleep, and make few accesses, need only the steps.
constexpr std::uint64_t kAccessesPerSleep = kAccessesBeforeOvertaking / kStepsBeforeOvertaking;
/// From then on, the later lanes get one step in every so many.
constexpr std::uint32_t kStepsPerOvertaking = 8;

enum Step : std::uint8_t { kStatement, kLoad, kStore };

std::uint32_t lowest(std::uint32_t lanes) {
  return static_cast<std::uint32_t>(std::countr_zero(lanes));
}

template <class Visit>
void for_each_lane(std::uint32_t lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) {
    visit(lowest(lanes));
  }
}

/// The lanes of a warp whose threads come before `thread`.
std::uint32_t lanes_before(std::uint32_t thread, std::uint32_t warp) {
  const std::uint32_t first = warp * cpu_abi::kWarpSize;
  const std::uint32_t count = std::clamp(thread, first, first + cpu_abi::kWarpSize) - first;
  return static_cast<std::uint32_t>((std::uint64_t{1} << count) - 1);
}

}  // namespace

Block& this_block() {
  // On the heap, so that threads that run no kernels do not carry one.
  thread_local const std::unique_ptr<Block> block = std::make_unique<Block>();
  return *block;
}

// Starting and ending a block.

void Block::split(const cpu_abi::Kernel& kernel, const cpu_abi::Launch& launch,
                  std::uint32_t thread) {
  kernel_ = &kernel;
  launch_ = &launch;
  threads_ = launch.threads.x * launch.threads.y * launch.threads.z;
  warp_count_ = (threads_ + kWarpSize - 1) / kWarpSize;
  alive_ = threads_ - thread;
  started_ = thread + 1;
  current_ = thread;
  fiber_of_[thread] = &own_stack_;
  arrivals_ = {};
  ready_head_ = ready_tail_;
  for (std::uint32_t index = 0; index < warp_count_; ++index) {
    Warp& warp = warps_[index];
    warp.alive = lanes_before(threads_, index) & ~lanes_before(thread, index);
    warp.at_barrier = warp.at_collective = warp.converging = warp.yielded = 0;
    warp.at_step = {};
    warp.has_accessed = 0;
    warp.divergence = {};
  }
  if (launch.in_lockstep) {
    positions_.resize(std::max<std::size_t>(positions_.size(), threads_));
    std::for_each_n(positions_.begin(), threads_, [](Position& each) { each.reset(); });
  }
}

void Block::join() {
  retire_current();
  switch_from(own_stack_);
  kernel_ = nullptr;
  if (failure_) {
    throw BlockFailed();
  }
}

void Block::fail(std::string cause) {
  failure_ = std::move(cause);
  throw BlockFailed();
}

std::string Block::recover() {
  if (kernel_ != nullptr) {
    retire_current();
    switch_from(own_stack_);
    kernel_ = nullptr;
  }
  return std::exchange(failure_, std::nullopt).value_or("");
}

// Starting and ending a thread.

void Block::serve(Fiber& self) {
  Block& block = this_block();
  for (;;) {
    block.run_current();
    self.check_overflow();
    block.retire_current();
    // The last fiber to go idle is the first to be used, so the next thread often needs no switch.
    block.idle_fibers_.push_back(&self);
    block.switch_from(self);
  }
}

void Block::run_current() {
  const cpu_abi::Extent size = launch_->threads;
  const std::uint32_t row = current_ / size.x;
  try {
    kernel_->run_thread(launch_->arguments, {current_ % size.x, row % size.y, row / size.y});
  } catch (const BlockFailed&) {  // NOLINT(bugprone-empty-catch): failure_ has the cause.
  }
}

void Block::retire_current() {
  Warp& warp = current_warp();
  warp.alive &= ~current_bit();
  --alive_;
  if (failure_) {
    return;
  }
  // Barriers and collectives no longer wait for this thread.
  try_barrier();
  for_each_lane(warp.at_collective, [&](std::uint32_t lane) {
    if ((warp.at_collective >> lane & 1) != 0) {
      try_collective(current_ / kWarpSize, lane);
    }
  });
}

// Switching. Inlined for the reason given at Fiber::switch_to.

[[gnu::always_inline]] inline void Block::wait() {
  switch_from(*fiber_of_[current_]);
  if (failure_) {
    throw BlockFailed();
  }
}

[[gnu::always_inline]] inline void Block::switch_from(Fiber& self) {
  if (Fiber& next = pick(); &next != &self) {
    self.switch_to(next);
  }
}

Fiber& Block::pick() {
  if (ready_head_ == ready_tail_ && !failure_) {
    if (started_ < threads_) {
      return start_next();
    }
    if (alive_ == 0) {
      return own_stack_;
    }
    wake_stalled();
  }
  if (failure_) {
    return pick_to_unwind();
  }
  current_ = ready_[ready_head_++ % kMaxThreads];
  return *fiber_of_[current_];
}

Fiber& Block::start_next() {
  if (idle_fibers_.empty()) {
    try {
      idle_fibers_.reserve(kMaxThreads);
      idle_fibers_.push_back(&fibers_.emplace_back(serve, fibers_.size()));
    } catch (const std::exception& error) {
      failure_ = error.what();
      return pick_to_unwind();
    }
  }
  current_ = started_++;
  fiber_of_[current_] = idle_fibers_.back();
  idle_fibers_.pop_back();
  return *fiber_of_[current_];
}

/// After a failure, each thread that has started is resumed only to unwind.
Fiber& Block::pick_to_unwind() {
  for (std::uint32_t warp = 0; warp < warp_count_; ++warp) {
    if (const std::uint32_t lanes = warps_[warp].alive & lanes_before(started_, warp); lanes != 0) {
      current_ = (warp * kWarpSize) + lowest(lanes);
      return *fiber_of_[current_];
    }
  }
  return own_stack_;
}

void Block::wake(std::uint32_t warp, std::uint32_t lanes) {
  for_each_lane(lanes, [&](std::uint32_t lane) {
    ready_[ready_tail_++ % kMaxThreads] = static_cast<std::uint16_t>((warp * kWarpSize) + lane);
  });
}

// The ways to wait.

cpu_abi::Tally Block::barrier(bool vote) {
  ++(vote ? arrivals_.yes : arrivals_.no);
  current_warp().at_barrier |= current_bit();
  try_barrier();
  wait();
  return last_barrier_;
}

void Block::try_barrier() {
  if (arrivals_.yes + arrivals_.no == alive_) {
    last_barrier_ = std::exchange(arrivals_, {});
    for (std::uint32_t warp = 0; warp < warp_count_; ++warp) {
      wake(warp, std::exchange(warps_[warp].at_barrier, 0));
    }
  }
}

cpu_abi::u64 Block::collective(std::uint32_t mask, cpu_abi::Combine combine, cpu_abi::u64 value,
                               std::uint32_t operand) {
  Warp& warp = current_warp();
  const std::uint32_t lane = current_ % kWarpSize;
  warp.lanes[lane] = {value, 0, operand};
  // A lane that leaves itself out has no defined result, and must not hold up the others.
  warp.masks[lane] = (mask & current_bit()) != 0 ? mask : current_bit();
  warp.combines[lane] = combine;
  warp.at_collective |= current_bit();
  try_collective(current_ / kWarpSize, lane);
  wait();
  return warp.lanes[lane].result;
}

void Block::try_collective(std::uint32_t warp_index, std::uint32_t lane) {
  Warp& warp = warps_[warp_index];
  const std::uint32_t members = warp.masks[lane] & warp.alive;
  if ((members & ~warp.at_collective) != 0) {
    return;
  }
  bool agree = true;  // Some may still be at an earlier collective of their own.
  for_each_lane(members, [&](std::uint32_t other) {
    agree &=
        (warp.masks[other] & warp.alive) == members && warp.combines[other] == warp.combines[lane];
  });
  if (agree) {
    warp.combines[lane](warp.lanes.data(), members);
    warp.at_collective &= ~members;
    wake(warp_index, members);
  }
}

std::uint32_t Block::converge(std::uint32_t site) {
  cpu_abi::Lane& lane = current_warp().lanes[current_ % kWarpSize];
  lane.operand = site;
  current_warp().converging |= current_bit();
  wait();
  return static_cast<std::uint32_t>(lane.result);
}

void Block::yield() {
  detector_.end_turn();
  current_warp().yielded |= current_bit();
  wait();
}

void Block::sleep(std::chrono::nanoseconds duration) {
  detector_.note_sleep();
  const Clock::time_point due = Clock::now() + std::min(duration, kLongestSleep);
  do {
    wake_time_ = std::min(due, wake_time_.value_or(due));
    ++sleepers_;
    current_warp().divergence.accesses += kAccessesPerSleep;
    yield();
  } while (Clock::now() < due);
}

// All lanes finish a statement's volatile accesses before any goes on to plain ones.
void Block::mark(std::uint32_t level, std::uint32_t site) {
  positions_[current_].start(level, site);
  if (Warp& warp = current_warp(); (warp.has_accessed & current_bit()) != 0) {
    warp.has_accessed &= ~current_bit();
    warp.at_step[kStatement] |= current_bit();
    wait();
  }
}

void Block::access(bool is_store) {
  Warp& warp = current_warp();
  warp.has_accessed |= current_bit();
  warp.at_step[is_store ? kStore : kLoad] |= current_bit();
  Position& position = positions_[current_];
  const std::uint32_t rounds = is_store ? position.move_to_end() : 0;
  wait();
  if (is_store) {
    position.resume(rounds);
  }
}

cpu_abi::Advice Block::sample(cpu_abi::Access access, const void* address, cpu_abi::u64 value,
                              std::uint32_t thread) {
  const auto [accesses, is_repeat, advice] =
      detector_.sample({access, address, value, turn_owner(thread), ready_head_});
  if (Divergence& divergence = current_warp().divergence; divergence.steps != 0) {
    divergence.accesses += accesses;
    divergence.repeats_in_a_row = is_repeat ? divergence.repeats_in_a_row + accesses : 0;
  }
  return advice;
}

// The lanes that are earliest in the source go first, and so catch up with the rest.
std::uint32_t Block::take_converged(Warp& warp) {
  std::uint32_t site = std::numeric_limits<std::uint32_t>::max();
  std::uint32_t together = 0;
  for_each_lane(warp.converging, [&](std::uint32_t lane) {
    if (warp.lanes[lane].operand < site) {
      site = warp.lanes[lane].operand;
      together = 0;
    }
    together |= warp.lanes[lane].operand == site ? 1U << lane : 0;
  });
  for_each_lane(together, [&](std::uint32_t lane) { warp.lanes[lane].result = together; });
  warp.converging &= ~together;
  return together;
}

std::uint32_t Block::take_next_step(std::uint32_t index) {
  Warp& warp = warps_[index];
  const std::uint32_t waiting =
      warp.at_step[kStatement] | warp.at_step[kLoad] | warp.at_step[kStore];
  if (waiting == 0) {
    warp.divergence = {};
    return 0;
  }
  // Lanes that yielded or wait to converge are about to run, and may be earlier still.
  const Position* const positions = &positions_[std::size_t{index} * kWarpSize];
  const Position* earliest = &positions[lowest(waiting)];
  std::uint32_t lanes = 0;
  for_each_lane(waiting | warp.yielded | warp.converging, [&](std::uint32_t lane) {
    const std::strong_ordering order = positions[lane] <=> *earliest;
    if (std::is_lt(order)) {
      earliest = &positions[lane];
      lanes = 0;
    }
    lanes |= std::is_lteq(order) ? 1U << lane : 0;
  });
  const bool are_apart = lanes != waiting;
  lanes = (lanes & ~waiting) != 0 ? 0 : lanes;
  for (const std::uint32_t step : warp.at_step) {
    lanes = (lanes & step) != 0 ? lanes & step : lanes;
  }
  if (!are_apart) {
    warp.divergence = {};
  } else if (may_overtake(warp.divergence)) {
    lanes = waiting;
  }
  for (std::uint32_t& step : warp.at_step) {
    step &= ~lanes;
  }
  return lanes;
}

bool Block::may_overtake(Divergence& divergence) const {
  const bool is_long = ++divergence.steps >= kStepsBeforeOvertaking &&
                       (divergence.accesses >= kAccessesBeforeOvertaking || !gives_samples_);
  divergence.is_overtaken |= is_long || divergence.repeats_in_a_row >= kRepeatsBeforeOvertaking;
  return divergence.is_overtaken && divergence.steps % kStepsPerOvertaking == 0;
}

void Block::share_core() {
  if (Clock::now() >= next_share_) {
    std::this_thread::yield();
    next_share_ = Clock::now() + kShareInterval;
  }
}

void Block::wake_stalled() {
  detector_.end_turn();
  bool may_be_polling = launch_->in_lockstep && ++steps_ % kStepsPerShare == 0;
  for (std::uint32_t index = 0; index < warp_count_; ++index) {
    Warp& warp = warps_[index];
    may_be_polling |= warp.yielded != 0;
    const std::uint32_t stepping = take_next_step(index);
    wake(index, stepping | take_converged(warp) | std::exchange(warp.yielded, 0));
  }

  const bool all_sleep = std::exchange(sleepers_, 0) == ready_tail_ - ready_head_;
  if (const auto due = std::exchange(wake_time_, std::nullopt)) {
    if (all_sleep && *due - Clock::now() > kTimerSlack) {
      std::this_thread::sleep_until(*due - kTimerSlack);
    } else {
      std::this_thread::yield();
    }
  } else if (may_be_polling) {
    share_core();
  }
  if (ready_head_ == ready_tail_) {
    failure_ = describe_deadlock();
  }
}

/// A barrier alone cannot be stuck, so some lane is at a collective.
std::string Block::describe_deadlock() const {
  const auto* const warp =
      std::ranges::find_if(warps_, [](const Warp& each) { return each.at_collective != 0; });
  const std::uint32_t lane = lowest(warp->at_collective);
  const std::uint32_t at_barrier = warp->masks[lane] & warp->at_barrier;
  return fmt::format(
      "deadlock: lane {} of warp {} waits at a warp collective with mask {:#010x}, but {}; every "
      "lane in a mask must make the same call with the same mask, or have returned",
      lane, warp - warps_.data(), warp->masks[lane],
      at_barrier != 0 ? fmt::format("lanes {:#010x} wait at __syncthreads()", at_barrier)
                      : "other lanes of that mask wait at a different one");
}

}  // namespace ringlane::cpu
