// The steps of the protocol that one thread performs. scheduler.hpp strings them together.
#pragma once

#include "executor/protocol/state.hpp"

namespace ringlane::protocol {

// Offers.

RINGLANE_DEVICE void offer(Offers& offers, u32 priority, Work work) {
  Offers::Ring& ring = offers.rings[priority];
  const u64 ticket = fetch_add<Order::relaxed>(&ring.tail, 1);
  // Relaxed, and early: take() waits for the entry itself, and gets there during the release.
  fetch_add<Order::relaxed>(&offers.unclaimed[priority], 1);
  Work* entry = &ring.entries[ticket & ring.mask];
#ifndef __CUDA_ARCH__
  // A host thread can be suspended for a whole lap of the ring between its ticket and its entry.
  while (!replace(entry, 0, work)) {
  }
#else
  store<Order::release>(entry, work);  // Pairs with the exchange in take().
#endif
}

/// The highest priority that has something on offer, or kPriorities.
RINGLANE_DEVICE u32 best_offer(const Offers& offers) {
  const auto high = static_cast<long>(load<Order::relaxed>(&offers.unclaimed[0]));
  const auto normal = static_cast<long>(load<Order::relaxed>(&offers.unclaimed[1]));
  const auto low = static_cast<long>(load<Order::relaxed>(&offers.unclaimed[2]));
  if (high > 0) {
    return 0;
  }
  if (normal > 0) {
    return 1;
  }
  return low > 0 ? 2 : kPriorities;
}

RINGLANE_DEVICE void unclaim(Offers& offers, u32 priority) {
  fetch_add<Order::relaxed>(&offers.unclaimed[priority], 1);
}

/// Wins the right to one take(). Racing workers each pay one atomic, and none has to retry.
RINGLANE_DEVICE bool claim(Offers& offers, u32 priority) {
  if (static_cast<long>(fetch_add<Order::relaxed>(&offers.unclaimed[priority], kMinusOne)) > 0) {
    return true;
  }
  unclaim(offers, priority);
  return false;
}

RINGLANE_DEVICE Work take(Offers& offers, u32 priority) {
  Offers::Ring& ring = offers.rings[priority];
  // Relaxed: the caller has acquired its busy bit, so is_quiet() sees that if it sees this.
  const u64 ticket = fetch_add<Order::relaxed>(&ring.head, 1);
  Work work = 0;
  while (work == 0) {
    work = exchange<Order::acquire>(&ring.entries[ticket & ring.mask], 0);
  }
  return work;
}

// Waits and edges.

enum class Outcome : u8 { pending, met, aborted };

RINGLANE_DEVICE Outcome test(const Wait& wait) {
  if (holds(load<Order::acquire>(wait.word), wait.until, wait.value)) {
    return Outcome::met;
  }
  const bool aborted = wait.abort != nullptr && load<Order::relaxed>(wait.abort) != 0;
  return aborted ? Outcome::aborted : Outcome::pending;
}

/// Follows one edge, and returns whether the strand at its end can now start. If so, `poisoned`
/// comes to say whether any edge into it was.
RINGLANE_DEVICE bool follow(const Fork& fork, u32 index, bool& poisoned) {
  constexpr u64 kPoisonedEdge = u64{1} << 32U;
  const Fork::Edge edge = fork.edges[index];
  if (edge.indegree == 1) {
    return true;
  }
  u64* arrivals = &fork.arrivals[edge.target];
  const u64 step = poisoned ? kPoisonedEdge + 1 : 1;
  // The last to arrive sees the work of all the others.
  const u64 arrived = fetch_add<Order::acquire_release>(arrivals, step) + step;
  if (static_cast<u32>(arrived) != edge.indegree) {
    return false;
  }
  // Relaxed: the next round starts only after this strand has ended.
  store<Order::relaxed>(arrivals, 0);
  poisoned = arrived >= kPoisonedEdge;
  return true;
}

/// Ends a round. Returns the start of the next, or 0 having ended the run.
RINGLANE_DEVICE Work end_round(const Loop& loop, bool poisoned) {
  RunControl& control = *loop.control;
  bool again = control.rounds_left > 0 && !poisoned && load<Order::relaxed>(&control.abort) == 0;
  if (again && control.until.word != nullptr) {
    settle(control.until.outbox);
    again = test(control.until) == Outcome::pending;
  }
  if (again) {
    --control.rounds_left;
    return strand_work(loop.start, false);
  }
  control.rounds_left = 0;
  // Pairs with the wait that follows the run's fork in its queue's lane.
  fetch_add<Order::release>(&control.runs_ended, 1);
  return 0;
}

/// Returns what to go on with, or 0, once a lane is vacant.
RINGLANE_DEVICE Work follow(const Close& close, bool poisoned) {
  if (close.woven_lanes == 0) {
    return close.next == nullptr ? 0 : strand_work(close.next, poisoned);
  }
  u64* ended = &close.loop.control->lanes_ended;
  // The last to arrive sees the work of all the others.
  if (fetch_add<Order::acquire_release>(ended, 1) + 1 != close.woven_lanes) {
    return 0;
  }
  store<Order::relaxed>(ended, 0);  // Relaxed: the next round starts after this.
  return end_round(close.loop, poisoned);
}

// Lanes.

RINGLANE_DEVICE void open_lane(State& state, const Open& open, u64 now_ns) {
  Lane& lane = state.lanes[open.lane];
  lane.position = open.position;
  lane.active_ns = now_ns;
  lane.setup = open.setup;
  const Turn turn{load<Order::relaxed>(&lane.turn)};
  store<Order::relaxed>(&lane.turn, turn.next(Phase::offered, open.position).bits);
  // Relaxed: these only tell scans where to look.
  fetch_or<Order::relaxed>(&state.groups, u64{1} << open.lane / kGroupLanes);
  fetch_or<Order::relaxed>(&state.occupied[open.lane / kGroupLanes],
                           u64{1} << open.lane % kGroupLanes);
  offer(state.offers, open.setup.priority, lane_work(open.lane));
}

/// Looks at a lane that nobody holds, and offers it if it can go on, or if it is warm and there
/// are workers in `plenty`. Returns true only if it certainly
/// cannot.
RINGLANE_DEVICE bool check_lane(State& state, u32 index, Turn turn, u64 revision, bool plenty) {
  Lane& lane = state.lanes[index];
  if (!replace(&lane.turn, turn.bits, turn.next(Phase::checking, turn.position()).bits)) {
    return false;
  }
  bool ready = false;
  if (turn.phase() == Phase::blocked) {
    ready = lane.revision < revision || test(lane.wait) != Outcome::pending;
    lane.revision = lane.revision < revision ? revision : lane.revision;
  } else {
    // Relaxed: whoever serves the lane reads the packet again.
    const Slot& slot = lane.setup.slots[lane.position & lane.setup.mask];
    ready = load<Order::relaxed>(&slot.sectors[kSectors - 1].stamp) ==
            static_cast<u32>(lane.position + kFirstStamp);
  }
  ready |= plenty && lane.setup.warm;
  if (ready) {
    store<Order::relaxed>(&lane.turn, turn.next(Phase::offered, turn.position()).bits);
    offer(state.offers, lane.setup.priority, lane_work(index));
  } else {
    // The same turn goes back, so that a lender finds it as it was left.
    store<Order::release>(&lane.turn, turn.bits);
  }
  return !ready;
}

/// Whether no work is on offer or in a worker's hands, and none has been since `spells` was read.
RINGLANE_DEVICE bool is_quiet(const State& state, const Roster& roster, u64 spells) {
  for (const Offers::Ring& ring : state.offers.rings) {
    if (load<Order::acquire>(&ring.head) != load<Order::acquire>(&ring.tail)) {
      return false;
    }
  }
  return load<Order::acquire>(&roster.busy) == 0 && load<Order::acquire>(&roster.spells) == spells;
}

}  // namespace ringlane::protocol
