// The warps of a worker that run kernels.
#pragma once

#include "backends/cuda/device/executor_bundles.cuh"
#include "backends/cuda/device/executor_fetch.cuh"
#include "backends/cuda/device/executor_sequence.cuh"

namespace ringlane::cuda {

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
             .calls = LoopFlag(!idle || header.has(kIdleLanes))},
            ringlane_entries[header.entry()], 0);
  meet(kSpanBarrier, span);
  tell(&cabin.finished, 1);
}

/// Takes the next ticket for `team`, and notes that staged packet `at` has ended.
__device__ __forceinline__ void swap_ticket(u32 team, u32 at) {
  // An increment that can wrap, or ptxas would gather the warp's one atomic with others that never
  // come, which takes longer than the atomic does.
  const u32 ticket = atomicInc(&cabin.started, Cabin::kOver);
  atomicOr(&cabin.ended[at / kWarp], 1U << at % kWarp);
  cabin.tickets[team] = ticket;
}

/// Runs staged one-block tasks of one shape, each on the next team that is free.
template <bool kTimed>
__device__ __forceinline__ void run_parallel() {
  const Instruction& order = cabin.instruction;
  const Seat seat = seat_for(cabin.staged[order.first], kCrewWarps, order.team_bytes);
  if (seat.team >= seat.teams) {
    return;
  }
  const u32 end = order.end;
  const LoopFlag leads(seat.thread == 0);
  // Once the gate is shut, every ticket is past the end.
  for (u32 at = order.first + seat.team; at < end; at = cabin.tickets[seat.team]) {
    if (kTimed && leads.at(at)) {
      times_of(at).ready_ns = order.ready_ns;
      times_of(at).started_ns = global_time();
    }
    run_block(seat, ringlane_entries[cabin.staged[at].entry], at);
    __syncwarp();
    meet_together(seat.team + 1, seat.team_threads);
    if (leads.at(at)) {
      if (kTimed) {
        times_of(at).ended_ns = global_time();
      }
      swap_ticket(seat.team, at);
    }
    __syncwarp();
    meet_together(seat.team + 1, seat.team_threads);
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
      cabin.setup.times == nullptr ? run_parallel<false>() : run_parallel<true>();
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
