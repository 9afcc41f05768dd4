// Warp collectives, and the barriers of blocks and clusters.
#include <algorithm>
#include <numeric>

#include "device/instructions.hpp"
#include "device/warp.hpp"

namespace simulator {
namespace {

using State = Group::State;

constexpr CUresult kIllegal = CUDA_ERROR_ILLEGAL_INSTRUCTION;

// The modes of collectives, in the order in which choose_collective lists their modifiers.
enum Collective : u32 {
  kSyncWarp,
  kUp,
  kDown,
  kButterfly,
  kIndex,  // shfl
  kAll,
  kAny,
  kUniform,
  kBallot,  // vote
  kMatchAll,
  kMatchAny,  // match
  kAdd,
  kMin,
  kMax,
  kAnd,
  kOr,
  kXor,  // redux
};

// The modes of a block's barriers.
enum Arrival : u32 { kSync, kArrive, kCount, kEvery, kSome };

/// The lane that a shuffle reads, and whether that is in range.
std::pair<u32, bool> shuffle_source(u32 mode, s32 lane, u32 step, u32 bounds) {
  const s32 segment = bounds >> 8 & 31;
  const s32 limit = (lane & segment) | (bounds & 31 & ~segment);
  const s32 by = step & 31;
  const s32 source =
      std::array{lane - by, lane + by, lane ^ by, (lane & segment) | (by & ~segment)}[mode - kUp];
  const bool is_valid = mode == kUp ? source >= limit : source <= limit;
  return {is_valid ? source : lane, is_valid};
}

u32 reduce(const Instruction& in, const Row& values, Lanes members) {
  const u32 bias = in.type.kind == 's' ? 1U << 31 : 0;
  u32 total = values[*Each{members}];
  for (const u32 lane : Each{members & (members - 1)}) {
    const u32 value = values[lane];
    const bool is_less = value + bias < total + bias;
    total = std::array{total + value, is_less ? value : total, is_less ? total : value,
                       total & value, total | value,           total ^ value}[in.mode - kAdd];
  }
  return total;
}

/// Writes one group's results. `values` and `votes` are what all of `members` brought.
void deliver(Warp& warp, const Group& group, Lanes members, const Row& values, Lanes votes) {
  const Instruction& in = group.instruction();
  const Frame& frame = *group.frame;
  if (in.mode >= kAll && in.mode <= kUniform) {
    const bool all = votes == members;
    const bool result = std::array{all, votes != 0, all || votes == 0}[in.mode - kAll];
    warp.set(frame, in.operands[0], group.lanes, -Lanes{result});
    return;
  }
  const u32 total = in.mode >= kAdd ? reduce(in, values, members) : votes;
  Lanes successes = 0;
  for (const u32 lane : Each{group.lanes}) {
    u64 result = total;
    if (in.mode <= kIndex) {
      const auto [source, is_valid] =
          shuffle_source(in.mode, lane, warp.row(frame, in.operands[2])[lane],
                         warp.row(frame, in.operands[3])[lane]);
      result = values[source];
      successes |= Lanes{is_valid} << lane;
    } else if (in.mode == kMatchAll || in.mode == kMatchAny) {
      const Lanes same = where(members, [&](u32 other) { return values[other] == values[lane]; });
      result = in.mode == kMatchAny || same == members ? same : 0;
      successes |= Lanes{same == members} << lane;
    }
    warp.row(frame, in.operands[0])[lane] = result;
  }
  warp.set(frame, in.second_result, group.lanes, successes);
}

// As on sm_70, lanes may meet from different instructions, if those have one mode and one mask.
void complete_collective(Warp& warp, u32 mode, Lanes mask) {
  const auto takes_part = [&](const Group& group) {
    return group.state == State::collective && group.key == mask &&
           group.instruction().mode == mode;
  };
  Lanes members = 0;
  for (const Group& group : warp.suspended) {
    members |= takes_part(group) ? group.lanes : 0;
  }
  if (members != (mask & warp.live)) {
    return;
  }
  Row values;
  values.fill(0xa5a5'a5a5);  // What a shuffle gets from a lane that takes no part.
  Lanes votes = 0;
  for (const Group& group : warp.suspended) {
    if (takes_part(group) && mode != kSyncWarp) {
      const Instruction& in = group.instruction();
      votes |= warp.test(*group.frame, in.operands[1]) & group.lanes;
      for (const u32 lane : Each{group.lanes}) {
        const u64 value = warp.row(*group.frame, in.operands[1])[lane];
        values[lane] = in.type.bits == 64 ? value : u32(value);
      }
    }
  }
  for (Group& group : warp.suspended) {
    if (takes_part(group)) {
      if (mode != kSyncWarp) {
        deliver(warp, group, members, values, votes);
      }
      warp.resume(group);
    }
  }
}

void collective(Warp& warp, const Instruction& in, Lanes lanes) {
  const Row& masks = warp[in.operands.back()];
  while (lanes != 0) {
    const Lanes mask = masks[*Each{lanes}];
    const Lanes same = where(lanes, [&](u32 lane) { return Lanes(masks[lane]) == mask; });
    require((same & ~mask) == 0, kIllegal, "a lane is not in its own member mask");
    warp.suspend(same, State::collective, mask);
    complete_collective(warp, in.mode, mask);
    lanes &= ~same;
  }
  warp.suspend(warp.running.lanes);
}

Handler choose_collective(Opcode& opcode, Instruction& in) {
  if (opcode.name == "shfl") {
    in.mode = kUp - 1 + opcode.take({"up", "down", "bfly", "idx"});
  } else if (opcode.name == "vote") {
    in.mode = kAll - 1 + opcode.take({"all", "any", "uni", "ballot"});
  } else if (opcode.name == "match") {
    in.mode = kMatchAll - 1 + opcode.take({"all", "any"});
  } else if (opcode.name == "redux" && in.type.kind != 'f') {
    in.mode = kAdd - 1 + opcode.take({"add", "min", "max", "and", "or", "xor"});
  } else if (opcode.name != "bar" || !opcode.take("warp")) {
    return nullptr;
  }
  return opcode.take("sync") ? collective : nullptr;
}

void release_if_complete(Block& block, u32 number) {
  Barrier& barrier = block.barriers[number];
  if (barrier.threads == 0 ? (block.live_warps & ~barrier.arrived) != 0
                           : std::popcount(barrier.arrived) * kWarpSize < barrier.threads) {
    return;
  }
  for (const u32 index : Each{barrier.arrived}) {
    Warp& warp = block.warps[index];
    for (Group& group : warp.suspended) {
      if (group.state != State::arrived || group.key != number) {
        continue;
      }
      const Instruction& in = group.instruction();
      if (in.mode == kCount) {
        for (const u32 lane : Each{group.lanes}) {
          warp.row(*group.frame, in.operands[0])[lane] = barrier.votes;
        }
      } else if (in.mode != kSync) {
        const bool result = in.mode == kEvery ? barrier.votes == barrier.voters : barrier.votes > 0;
        warp.set(*group.frame, in.operands[0], group.lanes, -Lanes{result});
      }
      warp.resume(group);
    }
  }
  barrier = {};
}

// A barrier counts whole warps, so a warp arrives when all of its live lanes have come.
void arrive(Warp& warp, u32 number) {
  Barrier& barrier = warp.block.barriers[number];
  const u32 block_threads = warp.block.warps.size() * kWarpSize;
  require((barrier.arrived >> warp.index & 1) == 0, kIllegal, "a warp arrives at a barrier twice");
  for (Group& group : warp.suspended) {
    const Instruction& in = group.instruction();
    const bool reduces = in.mode >= kCount;
    const bool has_count = in.operands.size() == (reduces ? 4 : 2);
    const u32 threads =
        has_count ? warp.row(*group.frame, in.operands[reduces ? 2 : 1])[*Each{group.lanes}] : 0;
    require(threads % kWarpSize == 0 && threads <= block_threads, kIllegal,
            "a barrier's count is not whole warps of the block");
    require(barrier.arrived == 0 || (threads != 0 ? threads : block_threads) ==
                                        (barrier.threads != 0 ? barrier.threads : block_threads),
            kIllegal, "threads give one barrier different counts");
    barrier.threads = threads;
    barrier.arrived |= 1U << warp.index;
    if (reduces) {
      barrier.votes += std::popcount(warp.test(*group.frame, in.operands.back()) & group.lanes);
      barrier.voters += std::popcount(group.lanes);
    }
    group.state = State::arrived;
    if (in.mode == kArrive) {
      warp.resume(group);
    }
  }
  release_if_complete(warp.block, number);
}

void block_barrier(Warp& warp, const Instruction& in, Lanes lanes) {
  const Row& numbers = warp[in.operands[in.mode >= kCount ? 1 : 0]];
  const u32 number = numbers[*Each{lanes}];
  require(number < warp.block.barriers.size() &&
              where(
                  lanes, [&](u32 lane) { return u32(numbers[lane]) != number; }) == 0,
          kIllegal, "a barrier's number is over 15, or differs within a warp");
  warp.suspend(lanes, State::at_barrier, number);
}

void count_for_cluster(Cluster& cluster, Lanes lanes) {
  cluster.missing_threads -= std::popcount(lanes);
  if (cluster.missing_threads > 0) {
    return;
  }
  for (Block& block : cluster.blocks) {
    for (Warp& warp : block.warps) {
      cluster.missing_threads += std::popcount(warp.live);
      warp.cluster_arrived = 0;
      for (Group& group : warp.suspended) {
        if (group.state == State::cluster_wait) {
          warp.resume(group);
        }
      }
    }
  }
}

void cluster_arrive(Warp& warp, const Instruction& /*in*/, Lanes lanes) {
  require((warp.cluster_must_wait & lanes) == 0, kIllegal, "a second arrival before a wait");
  warp.cluster_must_wait |= lanes;
  warp.cluster_arrived |= lanes;
  count_for_cluster(warp.block.cluster, lanes);
}

void cluster_wait(Warp& warp, const Instruction& /*in*/, Lanes lanes) {
  require((lanes & ~warp.cluster_must_wait) == 0, kIllegal, "a wait without an arrival");
  warp.cluster_must_wait &= ~lanes;
  warp.suspend(lanes & warp.cluster_arrived, State::cluster_wait);
}

void active_mask(Warp& warp, const Instruction& in, Lanes lanes) {
  for (const u32 lane : Each{lanes}) {
    warp[in.operands[0]][lane] = lanes;
  }
}

}  // namespace

void align_warp(Warp& warp, const Instruction& /*in*/, Lanes lanes) {
  if (lanes != warp.live) {
    warp.suspend(lanes, State::aligning);
  }
}

void settle(Warp& warp) {
  const Group first = warp.suspended[0];
  const auto are_all = [&](auto holds) { return std::ranges::all_of(warp.suspended, holds); };
  try {
    if (are_all(
            [&](const Group& g) { return g.state == State::at_barrier && g.key == first.key; })) {
      arrive(warp, first.key);
    } else if (!are_all([](const Group& g) { return g.state != State::aligning; })) {
      require(are_all([&](const Group& g) { return g.next == first.next; }), kIllegal,
              "only part of a warp reaches an aligned instruction");
      std::ranges::for_each(warp.suspended, [&](Group& group) { warp.resume(group); });
    }
  } catch (Failure& fault) {
    fault.message += "\n" + warp.block.cluster.describe();
    throw;
  }
}

void excuse(Warp& warp, Lanes lanes) {
  for (const Group& group : warp.suspended) {
    if (group.state == State::collective) {
      complete_collective(warp, group.instruction().mode, group.key);
    }
  }
  if (warp.live == 0) {
    warp.block.live_warps &= ~(1U << warp.index);
    for (u32 number = 0; number < warp.block.barriers.size(); ++number) {
      release_if_complete(warp.block, number);
    }
  }
  count_for_cluster(warp.block.cluster, lanes & ~warp.cluster_arrived);
}

Handler choose_synchronisation(Opcode& opcode, Instruction& in) {
  if (opcode.name == "activemask") {
    return active_mask;
  }
  if (const Handler handler = choose_collective(opcode, in); handler != nullptr) {
    return handler;
  }
  if (opcode.is({"bar", "barrier"}) == 0) {
    return nullptr;
  }
  if (opcode.take("cluster")) {
    opcode.take({"release", "acquire", "relaxed"});
    return opcode.take({"arrive", "wait"}) == 1 ? cluster_arrive : cluster_wait;
  }
  opcode.take({"cta", "sync", "red"});
  in.mode = opcode.take({"arrive", "popc", "and", "or"});
  return block_barrier;
}

}  // namespace simulator
