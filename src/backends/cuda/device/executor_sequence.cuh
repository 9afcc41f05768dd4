// How the crew runs tasks one after another, alone or in a gang.
#pragma once

#include "backends/cuda/device/executor_team.cuh"

namespace ringlane::cuda {

/// Every instruction between two tasks adds to each, so the commonest cases get loops of their own.
/// All but `general` are for plain tasks, which have their arguments in the packet and are called
/// by all lanes.
enum class Round : u8 {
  general,
  flat,
  one_block,  // Only the first team takes part.
};

/// What a team's first call of a task needs.
struct Job {
  Entry entry;
  u32 blocks;
  u32 arguments;
  uint2 block;  // x, and y | z << 16.
};

/// Up to 32 staged tasks of one shape. Each lane looks one of them up beforehand.
template <Round kRound>
class Row {
 public:
  __device__ __forceinline__ explicit Row(u32 first) {
    const Instruction& order = cabin.instruction;
    const Header shape(first);
    const u32 mine = min(first + lane(), order.end - 1);
    const Header header(mine);
    grids_ = kRound == Round::flat ? cabin.staged[mine].grid_x : blocks_of(cabin.staged[mine]);
    // Small amounts of shared memory limit nothing, so they all count as the same.
    const u32 small_bytes = cabin.arena_bytes / kMaxTeams & ~(kArenaAlignment - 1);
    const u32 team_bytes = max(team_bytes_of(cabin.staged[first]), small_bytes);
    const u32 single = __ballot_sync(kAllLanes, grids_ == 1 && first + lane() < order.end);
    // Four one-block tasks together are worth a row of their own.
    const bool gives_way = single % 2 == 0 && (single >> lane() & 0xfU) == 0xfU && order.gang == 1;
    const bool fits = (max(team_bytes_of(cabin.staged[mine]), small_bytes) == team_bytes) &
                      (kRound == Round::one_block ? grids_ == 1 : !gives_way);
    stop_ = min(first + leading_lanes(fits & header.has_block_of(shape)), order.end);
    // The constant cache serves one address at a time, so lanes past the stop ask for no others.
    entries_ = ringlane_entries[mine < stop_ ? header.entry() : shape.entry()];
    uses_arena_ = __ballot_sync(kAllLanes, mine < stop_ && header.uses_arena());
    seat_ = seat_for(cabin.staged[first], order.warps, team_bytes);
    // A gang's owner has other duties, so it comes last, where there may be a block less.
    const u32 turn = order.gang - 1 - order.rank;
    first_block_ = seat_.team < seat_.teams ? turn + order.gang * seat_.team : ~0U;
    stride_ = order.gang * seat_.teams;
  }

  /// One past its last staged packet.
  __device__ __forceinline__ u32 stop() const { return stop_; }

  __device__ __forceinline__ const Seat& seat() const { return seat_; }

  /// For staged packet `at`, which is number `task` of the row.
  __device__ __forceinline__ Job job(u32 at, u32 task) const {
    const Packet& packet = cabin.staged[at];
    const bool large = !kPlain && (packet.flags & kLargeArguments) != 0;
    const u64 entry = __shfl_sync(kAllLanes, reinterpret_cast<u64>(entries_), task);
    const u32 blocks = kRound == Round::one_block ? 1 : __shfl_sync(kAllLanes, grids_, task);
    return {reinterpret_cast<Entry>(entry), blocks,
            large ? shared_address(cabin.large_arguments) : shared_address(&packet),
            kPlain || first_block_ < blocks ? locate(packet, first_block_) : uint2{}};
  }

  /// Runs this thread's part of that task. A team takes its blocks in ascending order, so a block
  /// that waits for earlier ones, as in a single-pass scan, never waits for one that has no team.
  __device__ __forceinline__ void run(const Job& job, u32 at, u32 task) const {
    const u32 packet = kPlain ? job.arguments : shared_address(&cabin.staged[at]);
    if constexpr (kRound == Round::one_block) {
      job.entry(packet, packet, seat_.place, 0, 0, 1, seat_.team_threads, seat_.arena);
      return;
    }
    if (first_block_ >= job.blocks) {
      return;
    }
    uint2 where = job.block;
    for (u32 block = first_block_;; where = locate(cabin.staged[at], block)) {
      if (kPlain || seat_.calls.at(block)) {
        job.entry(packet, job.arguments, seat_.place, where.x, where.y, seat_.team + 1,
                  seat_.team_threads, seat_.arena);
      }
      block += stride_;
      if (block >= job.blocks) [[likely]] {
        return;
      }
      __syncwarp();
      if ((uses_arena_ >> task & 1U) != 0) {
        // The next block takes over the shared memory.
        meet_together(seat_.team + 1, seat_.team_threads);
      }
    }
  }

 private:
  static constexpr bool kPlain = kRound != Round::general;

  __device__ __forceinline__ static uint2 locate(const Packet& packet, u32 block) {
    if (kPlain || block < packet.grid_x) {
      return {block, 0};
    }
    const u32 row =
        block < kExactDividends ? quotient(block, packet.grid_x) : block / packet.grid_x;
    const u32 x = block - row * packet.grid_x;
    return {x, row < packet.grid_y ? row : row % packet.grid_y | row / packet.grid_y << 16U};
  }

  Seat seat_;
  u32 stop_;
  Entry entries_;
  u32 grids_;
  u32 uses_arena_;  // A bit for each task.
  u32 first_block_;
  u32 stride_;
};

/// Runs the row from staged packet `at`, among `threads` that meet at `barrier`. Returns whether
/// the sequence goes on. All of them leave a row at the same packet, and so agree on the next.
template <Round kRound>
__device__ __forceinline__ bool run_tasks(const Row<kRound>& row, u32& at, u32 barrier,
                                          u32 threads) {
  const LoopFlag tells(threadIdx.x == 0);
  const LoopFlag takes_times(threadIdx.x == 0 && cabin.setup.times != nullptr);
  u32 task = 0;
  Job job = row.job(at, task);
  bool go_on = true;
  do {
    u32 gate = Cabin::kOpen;
    do {
      row.run(job, at, task);
      job = row.job(++at, ++task);
      meet_together(barrier, threads);
      gate = approach_gate(at + 1);
      if (takes_times.at(at)) {
        cabin.starts_ns[at] = global_time();
      }
      if (tells.at(at)) {
        tell(&cabin.finished, at);
      }
    } while (at < min(gate, row.stop()));
    go_on = at < cabin.instruction.end && pass_gate(at, at + 1);
  } while (go_on && at < row.stop());
  return go_on;
}

template <Round kRound>
__device__ __forceinline__ bool run_row(u32& at) {
  const u32 span = cabin.instruction.warps * kWarp;
  const Row<kRound> row(at);
  if constexpr (kRound != Round::one_block) {
    return run_tasks(row, at, kSpanBarrier, span);
  } else {
    // The other teams sleep through the row, and leave the issue slots to this one.
    bool go_on = true;
    if (row.seat().team == 0) {
      go_on = run_tasks(row, at, 1, row.seat().team_threads);
    } else {
      at = row.stop();
    }
    __syncwarp();
    return meet_and_agree(kSpanBarrier, span, go_on);
  }
}

/// A worker's part in its gang's barrier before staged packet `next`. One warp performs it.
class Rendezvous {
 public:
  __device__ __forceinline__ explicit Rendezvous(u32 next)
      : word_(__cvta_generic_to_global(&cabin.instruction.board->arrivals)),
        next_(next),
        count_(next - cabin.instruction.first),
        everyone_(count_ * cabin.instruction.gang),
        owns_(cabin.instruction.rank == 0),
        more_(next < cabin.instruction.end) {}

  __device__ __forceinline__ void arrive() {
    const bool stops = owns_ && more_ && !pass_gate(next_, next_ + 1);
    const u64 step = stops ? u64{count_} << 32U | 1U : 1U;
    if (lane() == 0) {
      asm volatile("red.release.gpu.global.add.u64 [%0], %1;" ::"l"(word_), "l"(step) : "memory");
    }
    __syncwarp();
    arrived_at_ = cycles();
  }

  /// Returns whether to go on. After the last task, only the owner needs to know that all arrived.
  __device__ __forceinline__ bool await() const {
    // A poll that leaves sooner only holds up the others' arrivals.
    constexpr u32 kArrivalCycles = 128;
    idle_until(arrived_at_, kArrivalCycles);
    u64 arrivals = 0;
    while ((more_ || owns_) && static_cast<u32>(arrivals) < everyone_) {
      asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(arrivals) : "l"(word_) : "memory");
    }
    return more_ && arrivals >> 32U != count_;
  }

 private:
  u64 word_;
  u32 next_;
  u32 count_;
  u32 everyone_;
  bool owns_;
  bool more_;
  u32 arrived_at_ = 0;
};

/// As run_row(), for one of a gang. The span's last warp, which seldom has a block, speaks for the
/// worker. All prepare the next task while the arrival is on its way, where that costs nothing.
template <Round kRound>
__device__ __forceinline__ bool run_row_in_gang(u32& at) {
  const u32 span = cabin.instruction.warps * kWarp;
  const Row<kRound> row(at);
  const LoopFlag speaks(threadIdx.x >= span - kWarp);
  u32 task = 0;
  Job job = row.job(at, task);
  bool go_on = true;
  do {
    row.run(job, at, task);
    if (!speaks.at(at)) {
      __syncwarp();
      meet_together(kSpanBarrier, span);
      job = row.job(++at, ++task);
      go_on = meet_and_agree(kSpanBarrier, span, true);
    } else {
      Rendezvous rendezvous(at + 1);
      __syncwarp();
      meet_together(kSpanBarrier, span);
      rendezvous.arrive();
      job = row.job(++at, ++task);
      go_on = rendezvous.await();
      __syncwarp();
      go_on = meet_and_agree(kSpanBarrier, span, go_on);
      if (cabin.setup.times != nullptr) {
        cabin.starts_ns[at] = global_time();
        __syncwarp();
      }
      tell(&cabin.finished, at);
    }
  } while (go_on && at < row.stop());
  return go_on;
}

__device__ __forceinline__ void run_sequence() {
  const Instruction& order = cabin.instruction;
  if (threadIdx.x >= order.warps * kWarp) {
    return;
  }
  u32 at = order.first;
  if (threadIdx.x == 0 && cabin.setup.times != nullptr) {
    cabin.starts_ns[at] = global_time();
  }
  for (bool go_on = true; go_on;) {
    const Packet& packet = cabin.staged[at];
    const bool plain = (packet.flags & kLargeArguments) == 0 &&
                       (packet.threads % kWarp == 0 || (packet.flags & kIdleLanes) != 0);
    const bool flat = plain && (packet.flags & kFlat) != 0;
    if (order.gang > 1) {
      go_on = flat ? run_row_in_gang<Round::flat>(at) : run_row_in_gang<Round::general>(at);
    } else if (plain && blocks_of(packet) == 1) {
      go_on = run_row<Round::one_block>(at);
    } else {
      go_on = flat ? run_row<Round::flat>(at) : run_row<Round::general>(at);
    }
  }
  // From the warp that has told of each end.
  __syncwarp();
  if (threadIdx.x == (order.gang > 1 ? order.warps * kWarp - 1 : 0)) {
    tell(&cabin.finished, at | Cabin::kOver);
  }
}

}  // namespace ringlane::cuda
