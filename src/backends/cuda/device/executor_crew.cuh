// The warps of a worker that run kernels.
#pragma once

#include "backends/cuda/device/executor_cabin.cuh"

namespace ringlane::cuda {

using Entry = void (*)(u32 packet, u32 arguments, u32 thread, u32 block_x, u32 block_yz,
                       u32 barrier, u32 barrier_threads, u32 arena);

extern "C" __constant__ Entry ringlane_entries[];

/// Keeps a test of `value` from being moved out of a loop. No call preserves a predicate, so it
/// would be spilled, and come back from the L2 cache after each acquire.
__device__ __forceinline__ u32 afresh(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// A thread's part in every task of one shape. A lone warp issues an instruction only every few
/// cycles, so whatever can be worked out once for a run of tasks is.
struct Seat {
  u32 team;
  u32 teams;
  u32 team_threads;
  u32 thread;  // Within its team.
  u32 place;   // As an adapted kernel takes it.
  u32 arena;
  bool calls;
};

__device__ __forceinline__ Seat seat_for(const Packet& packet, u32 warps, u32 team_bytes) {
  Seat seat{0, 1, warps_of(packet) * kWarp};
  if (warps != warps_of(packet)) {
    seat.teams = teams_in(warps, warps_of(packet), team_bytes);
    seat.team = quotient(threadIdx.x, seat.team_threads);
  }
  seat.thread = threadIdx.x - seat.team * seat.team_threads;
  seat.place = seat.thread;
  if ((packet.flags & kFlat) == 0) {
    const u32 row = quotient(seat.thread, packet.block_x);
    const u32 z = quotient(row, packet.block_y);
    seat.place =
        (seat.thread - row * packet.block_x) | (row - z * packet.block_y) << 10U | z << 20U;
  }
  const bool idle = seat.thread >= packet.threads;
  seat.place = idle ? kIdleLane : seat.place;
  seat.arena = shared_address(ringlane_arena) + seat.team * team_bytes;
  seat.calls = !idle || (packet.flags & kIdleLanes) != 0;
  return seat;
}

/// Runs this thread's part of the one-block task at staged packet `at`.
__device__ __forceinline__ void run_block(const Seat& seat, Entry entry, u32 at) {
  if (seat.calls) {
    const u32 packet = shared_address(&cabin.staged[at]);
    entry(packet, packet, seat.place, 0, 0, seat.team + 1, seat.team_threads, seat.arena);
  }
}

/// Which of each task's blocks a team runs. It takes them in ascending order, so a block that waits
/// for earlier ones, as in a single-pass scan, never waits for one that has no team.
struct Share {
  u32 first_block;
  u32 stride;
  /// A bit for each task that was looked up. A gate that shuts can make some warps of a team look
  /// up afresh and not others, so only a task's own bit is sure to be the same in all.
  u32 uses_arena;
};

/// Runs this thread's part of the task at staged packet `at`, which is number `task` of those
/// looked up. A plain task is flat, has its arguments in the packet, and is called by all lanes.
template <bool kPlain>
__device__ __forceinline__ void run_share(const Seat& seat, const Share& share, Entry entry, u32 at,
                                          u32 task, u32 blocks) {
  const Packet& packet = cabin.staged[at];
  const u32 address = shared_address(&packet);
  const bool large = !kPlain && (packet.flags & kLargeArguments) != 0;
  const u32 arguments = large ? shared_address(cabin.large_arguments) : address;
  if (share.first_block >= blocks) {
    return;
  }
  for (u32 block = share.first_block;;) {
    u32 block_x = block;
    u32 block_yz = 0;
    if (!kPlain && block >= packet.grid_x) {
      const bool small = block < kExactDividends;
      block_yz = small ? quotient(block, packet.grid_x) : block / packet.grid_x;
      block_x -= block_yz * packet.grid_x;
      if (block_yz >= packet.grid_y) {
        block_yz = block_yz % packet.grid_y | block_yz / packet.grid_y << 16U;
      }
    }
    if (kPlain || seat.calls) {
      entry(address, arguments, seat.place, block_x, block_yz, seat.team + 1, seat.team_threads,
            seat.arena);
    }
    block += share.stride;
    if (block >= blocks) [[likely]] {
      return;
    }
    __syncwarp();
    if ((afresh(share.uses_arena) >> task & 1U) != 0) {
      // The next block takes over the shared memory.
      meet_together(seat.team + 1, seat.team_threads);
    }
  }
}

/// Asks to start the task that ends before staged packet `end`, and returns Cabin::gate.
__device__ __forceinline__ u32 approach_gate(u32 end) {
  tell(&cabin.started, end);
  return hear(&cabin.gate);
}

/// Whether the task from staged packet `first` to before `end` may start. All who ask get the same
/// answer: to shut the gate, the steward marks it, reads `started`, and sets the gate to that. So a
/// thread that has missed the mark was heard, and the others learn what the steward heard.
__device__ __forceinline__ bool pass_gate(u32 first, u32 end) {
  u32 gate = approach_gate(end);
  while (gate == Cabin::kShutting) [[unlikely]] {
    gate = hear(&cabin.gate);
  }
  return gate > first;
}

/// The gang's barrier before staged packet `next`. Returns whether to go on to it. The span's last
/// warp speaks for the worker: it seldom has a block, and so has its figures ready beforehand.
__device__ __forceinline__ bool meet_gang(u32 next, u32 span) {
  u32 go_on = 1;
  if (threadIdx.x < span - kWarp) {
    meet_together(kSpanBarrier, span);
  } else {
    const Instruction& order = cabin.instruction;
    const u64 word = __cvta_generic_to_global(&order.board->arrivals);
    const u32 count = next - order.first;
    const u32 everyone = count * order.gang;
    const bool owns = order.rank == 0;
    go_on = next < order.end;
    // After the last task, only the owner needs to know that all have arrived.
    const bool waits = go_on != 0 || owns;
    meet_together(kSpanBarrier, span);
    if (lane() == 0) {
      const bool stops = owns && go_on != 0 && !pass_gate(next, next + 1);
      const u64 step = stops ? u64{count} << 32U | 1U : 1U;
      asm volatile("red.release.gpu.global.add.u64 [%0], %1;" ::"l"(word), "l"(step) : "memory");
      // A poll that leaves sooner only holds up the others' arrivals.
      constexpr u32 kArrivalCycles = 250;
      idle_until(cycles(), kArrivalCycles);
      u64 arrivals = 0;
      while (waits && static_cast<u32>(arrivals) < everyone) {
        asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(arrivals) : "l"(word) : "memory");
      }
      go_on &= arrivals >> 32U != count;
    }
    __syncwarp();
  }
  asm volatile(
      "{ .reg .pred vote; setp.ne.u32 vote, %0, 0;"
      " barrier.red.and.aligned.pred vote, %1, %2, vote; selp.u32 %0, 1, 0, vote; }"
      : "+r"(go_on)
      : "n"(kSpanBarrier), "r"(span)
      : "memory");
  return go_on != 0;
}

/// Every instruction between two tasks adds to each, so the commonest cases get loops of their own.
/// All but `general` are for plain tasks: see run_share().
enum class Round : u8 {
  general,
  one_block,  // The span is one team, and each task one block.
  blocks,     // This worker runs all the blocks.
  gang,
};

/// Runs up to 32 staged tasks from `at` on that have its shape, and returns whether the sequence
/// goes on. Each lane looks one task up beforehand.
template <Round kRound>
__device__ __forceinline__ bool run_shape(u32& at) {
  constexpr bool kPlain = kRound != Round::general;
  const Instruction& order = cabin.instruction;
  const u32 span = order.warps * kWarp;
  const u32 end = order.end;
  const Header shape(at);
  const u32 mine = min(at + lane(), end - 1);
  const Header header(mine);
  const u32 grids = kPlain ? cabin.staged[mine].grid_x : blocks_of(cabin.staged[mine]);
  const u32 small_bytes = cabin.arena_bytes / kMaxTeams & ~(kArenaAlignment - 1);
  const u32 team_bytes = max(team_bytes_of(cabin.staged[at]), small_bytes);
  // Small amounts of shared memory limit nothing, so they all count as the same.
  const bool fits = (max(team_bytes_of(cabin.staged[mine]), small_bytes) == team_bytes) &
                    (kRound != Round::one_block || grids == 1);
  const u32 stop = min(at + leading_lanes(fits & header.has_block_of(shape)), end);
  // The constant cache serves one address at a time, so lanes past the stop ask for no others.
  const Entry entries = ringlane_entries[mine < stop ? header.entry() : shape.entry()];

  const Seat seat = seat_for(cabin.staged[at], order.warps, team_bytes);
  const Share share{seat.team < seat.teams ? order.rank + order.gang * seat.team : ~0U,
                    order.gang * seat.teams,
                    __ballot_sync(kAllLanes, mine < stop && header.uses_arena())};
  const bool in_gang = kPlain ? kRound == Round::gang : order.gang > 1;
  constexpr u32 kTells = 1;
  constexpr u32 kTakesTimes = 2;
  const u32 duty = threadIdx.x != 0 ? 0 : cabin.setup.times == nullptr ? kTells : kTakesTimes;
  const auto entry_of = [&](u32 task) {
    return reinterpret_cast<Entry>(__shfl_sync(kAllLanes, reinterpret_cast<u64>(entries), task));
  };

  u32 task = 0;
  Entry entry = entry_of(task);
  u32 blocks = __shfl_sync(kAllLanes, grids, task);
  u32 gate = Cabin::kOpen;
  do {
    if constexpr (kRound == Round::one_block) {
      const u32 packet = shared_address(&cabin.staged[at]);
      entry(packet, packet, seat.place, 0, 0, 1, span, seat.arena);
    } else {
      run_share<kPlain>(seat, share, entry, at, task, blocks);
      blocks = __shfl_sync(kAllLanes, grids, task + 1);
    }
    ++at;
    entry = entry_of(++task);
    if (in_gang) {
      gate = meet_gang(at, span) ? Cabin::kOpen : at;
    } else {
      meet_together(kSpanBarrier, span);
      gate = approach_gate(at + 1);
    }
    if (afresh(duty) == kTakesTimes) {
      cabin.starts_ns[at] = global_time();
    }
    if (afresh(duty) >= kTells) {
      tell(&cabin.finished, at);
    }
  } while (at < min(gate, stop));
  return in_gang ? at < gate : at < end && pass_gate(at, at + 1);
}

/// Runs staged tasks one after another, alone or in a gang.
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
    const bool plain = (packet.flags & (kFlat | kLargeArguments)) == kFlat &&
                       (packet.threads % kWarp == 0 || (packet.flags & kIdleLanes) != 0);
    if (!plain) {
      go_on = run_shape<Round::general>(at);
    } else if (order.gang > 1) {
      go_on = run_shape<Round::gang>(at);
    } else if (packet.grid_x == 1 && warps_of(packet) == order.warps) {
      go_on = run_shape<Round::one_block>(at);
    } else {
      go_on = run_shape<Round::blocks>(at);
    }
  }
  if (threadIdx.x == 0) {
    tell(&cabin.finished, at | Cabin::kOver);
  }
}

/// Runs staged packet 0, which is one flat block. This is the path of least latency.
__device__ __forceinline__ void run_lone(const Header& header) {
  const u32 span = (header.threads() + kWarp - 1) & ~(kWarp - 1);
  if (threadIdx.x >= span) {
    return;
  }
  const bool idle = threadIdx.x >= header.threads();
  run_block({.team = 0,
             .team_threads = span,
             .place = idle ? kIdleLane : threadIdx.x,
             .arena = shared_address(ringlane_arena),
             .calls = !idle || header.has(kIdleLanes)},
            ringlane_entries[header.entry()], 0);
  meet(kSpanBarrier, span);
  tell(&cabin.finished, 1);
}

/// Returns once the waits before staged packet `at` are met, or else false once it can never start.
__device__ __forceinline__ bool await_waits(u32 at) {
  while (hear(&cabin.cleared) <= at) {
    if (const u32 gate = hear(&cabin.gate); gate != Cabin::kShutting && gate <= at) {
      return false;
    }
  }
  return true;
}

/// The last warp's part in a woven lane: it tests the waits ahead of the others.
__device__ __forceinline__ void clear_waits() {
  const u32 end = cabin.instruction.end;
  for (u32 cleared = cabin.cleared; cleared < end;) {
    const Packet& packet = cabin.staged[min(cleared + lane(), end - 1)];
    const Wait& wait = *reinterpret_cast<const Wait*>(packet.payload);
    const bool waits = packet.op == Op::wait;
    u32 passed = 0;
    while (passed == 0) {
      if (__any_sync(kAllLanes, hear(&cabin.finished) >= Cabin::kOver)) {
        return;
      }
      passed = leading_lanes(!waits || load<Order::acquire>(wait.word) >= wait.value);
    }
    __syncwarp();
    cleared += passed;
    tell(&cabin.cleared, cleared);
  }
}

/// Runs a woven lane's bundles one after another, each once its waits are met.
__device__ __forceinline__ void run_bundles() {
  const Instruction& order = cabin.instruction;
  const u32 span = order.warps * kWarp;
  if (threadIdx.x >= span) {
    if (threadIdx.x >= kCrewThreads - kWarp) {
      clear_waits();
    }
    return;
  }
  const u32 end = order.end;
  u32 at = order.first;
  Header header(at);
  while (true) {
    const Header shape = header;
    const Seat seat = seat_for(cabin.staged[at], order.warps, team_bytes_of(cabin.staged[at]));
    const auto entry_at = [&](u32 bundle) {
      return ringlane_entries[cabin.staged[min(bundle + seat.team, end - 1)].entry];
    };
    Entry entry = entry_at(at);
    do {
      const Bundle bundle = header.bundle();
      const u32 mine = at + seat.team;
      const u32 ended = at + bundle.tasks;
      if (mine < ended) {
        run_block(seat, entry, mine);
      }
      at = min(ended + bundle.waits, end);
      header = Header(at);
      entry = entry_at(at);
      meet(kSpanBarrier, span);
      if (threadIdx.x == 0) {
        tell(&cabin.finished, ended);
      }
      if (at == end || !await_waits(at) || !pass_gate(at, at + header.bundle().tasks)) {
        if (threadIdx.x == 0) {
          tell(&cabin.finished, ended | Cabin::kOver);
        }
        return;
      }
    } while (header.has_shape_of(shape));
  }
}

/// Runs staged one-block tasks of one shape, each on the next team that is free.
__device__ __forceinline__ void run_parallel() {
  const Instruction& order = cabin.instruction;
  const Seat seat = seat_for(cabin.staged[order.first], kCrewWarps, order.team_bytes);
  if (seat.team >= seat.teams) {
    return;
  }
  const u32 end = order.end;
  const bool timed = seat.thread == 0 && cabin.setup.times != nullptr;
  // Once the gate is shut, every ticket is past the end.
  for (u32 at = order.first + seat.team; at < end; at = cabin.tickets[seat.team]) {
    if (timed) {
      times_of(at).ready_ns = order.ready_ns;
      times_of(at).started_ns = global_time();
    }
    run_block(seat, ringlane_entries[cabin.staged[at].entry], at);
    __syncwarp();
    meet_together(seat.team + 1, seat.team_threads);
    if (seat.thread == 0) {
      if (timed) {
        times_of(at).ended_ns = global_time();
      }
      // In PTX, or the compiler would gather the warp's one atomic with others that never come.
      u32 ticket;
      asm volatile("atom.shared.inc.u32 %0, [%1], 0xffffffff; red.shared.or.b32 [%2], %3;"
                   : "=&r"(ticket)
                   : "r"(shared_address(&cabin.started)),
                     "r"(shared_address(&cabin.ended[at / kWarp])), "r"(1U << at % kWarp)
                   : "memory");
      cabin.tickets[seat.team] = ticket;
    }
    meet(seat.team + 1, seat.team_threads);
  }
}

__device__ __forceinline__ void fetch_share() {
  const Instruction& order = cabin.instruction;
  const u32 warp = threadIdx.x / kWarp;
  const u32 skipped = warp * kWarpSlots;
  const u32 whole = skipped < order.slots
                        ? stage(order.position, order.first + skipped, order.slots - skipped)
                        : 0;
  if (lane() == 0) {
    cabin.whole[warp] = whole;
  }
}

__device__ __forceinline__ void post_board() {
  const Instruction& order = cabin.instruction;
  const auto* source = reinterpret_cast<const uint4*>(&cabin.staged[order.first]);
  const u32 pieces = (order.end - order.first) * kPacketPieces;
  for (u32 piece = threadIdx.x; piece < pieces; piece += kCrewThreads) {
    reinterpret_cast<uint4*>(order.board->packets)[piece] = source[piece];
  }
}

/// Stages the packets on a gang's board. Both of a thread's reads are under way at once.
__device__ __forceinline__ void copy_board() {
  static_assert(kMaxBatch * kPacketPieces <= 2 * kCrewThreads);
  const auto* source = reinterpret_cast<const uint4*>(cabin.instruction.board->packets);
  const u32 last = cabin.instruction.end * kPacketPieces - 1;
  const u32 pieces[] = {threadIdx.x, min(threadIdx.x + kCrewThreads, last)};
  if (pieces[0] <= last) {
    const uint4 words[] = {__ldcg(source + pieces[0]), __ldcg(source + pieces[1])};
    reinterpret_cast<uint4*>(cabin.staged)[pieces[0]] = words[0];
    reinterpret_cast<uint4*>(cabin.staged)[pieces[1]] = words[1];
  }
}

/// A crew warp's whole life.
__device__ __forceinline__ void serve_as_crew() {
  while (true) {
    meet(kOrderBarrier, kWorkerThreads);
    // Read apart from the rest, which become a jump through a table in constant memory.
    const u32 urgent = hear(reinterpret_cast<const u32*>(&cabin.instruction.kind));
    const Instruction::Kind kind = cabin.instruction.kind;
    const Header first(0);
    if (static_cast<Instruction::Kind>(urgent) == Instruction::Kind::lone) {
      run_lone(first);
    } else if (kind == Instruction::Kind::sequence) {
      run_sequence();
    } else if (kind == Instruction::Kind::bundles) {
      run_bundles();
    } else if (kind == Instruction::Kind::parallel) {
      run_parallel();
    } else if (kind == Instruction::Kind::fetch) {
      fetch_share();
    } else if (kind == Instruction::Kind::post) {
      post_board();
    } else if (kind == Instruction::Kind::copy) {
      copy_board();
    } else {
      return;
    }
    meet(kOrderBarrier, kWorkerThreads);
  }
}

}  // namespace ringlane::cuda
