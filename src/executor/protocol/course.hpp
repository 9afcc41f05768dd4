// One lane or strand in a worker's hands: how far it has come, and who must be told.
#pragma once

#include "executor/protocol/steps.hpp"

namespace ringlane::protocol {

/// See Scheduler for what a Machine provides. Packets are numbered as the last fetch staged them.
template <class Machine>
class Course {
 public:
  RINGLANE_DEVICE explicit Course(Machine& machine) : machine_(machine) {}

  RINGLANE_DEVICE void begin(Work work) {
    poisoned_ = (work & kPoisonTag) != 0;
    detached_ = false;
    if ((work & kLaneTag) == 0) {
      lane_ = nullptr;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const auto* first = reinterpret_cast<const Slot*>(work & ~kPoisonTag);
      machine_.keep(setup(), {first, nullptr, nullptr, nullptr, nullptr, ~0U, LaneKind::ordered,
                              kStrandPriority, false});
      position_ = 0;
      return;
    }
    lane_ = &machine_.state().lanes[work >> kTagBits];
    // All at once, since each is a trip to a GPU's L2 cache. Nobody else changes an offered turn.
    turn_ = {load<Order::relaxed>(&lane_->turn)};
    position_ = lane_->position;
    active_ns_ = lane_->active_ns;
    machine_.keep(setup(), lane_->setup);
    reopen();
  }

  [[nodiscard]] RINGLANE_DEVICE LaneSetup& setup() const { return machine_.setup(); }
  [[nodiscard]] RINGLANE_DEVICE bool is_lane() const { return lane_ != nullptr; }
  [[nodiscard]] RINGLANE_DEVICE bool ordered() const { return setup().kind <= LaneKind::ordered; }
  [[nodiscard]] RINGLANE_DEVICE bool poisoned() const { return poisoned_; }
  [[nodiscard]] RINGLANE_DEVICE bool detached() const { return detached_; }
  [[nodiscard]] RINGLANE_DEVICE u64 active_ns() const { return active_ns_; }
  [[nodiscard]] RINGLANE_DEVICE u64 position_of(u32 packet) const { return position_ + packet; }

  /// Whether only its stamps tell if a packet is there yet.
  [[nodiscard]] RINGLANE_DEVICE bool is_stamped() const {
    return is_lane() && setup().kind != LaneKind::woven;
  }

  /// Moves past the first `count` staged packets, which voids the others.
  RINGLANE_DEVICE void advance(u32 count) { position_ += count; }
  RINGLANE_DEVICE void retreat(u32 count) { position_ -= count; }
  RINGLANE_DEVICE void touch(u64 now_ns) { active_ns_ = now_ns; }
  RINGLANE_DEVICE void poison() { poisoned_ = true; }

  // Reporting. The machine performs the release that these flags ask for, and then reports.

  [[nodiscard]] RINGLANE_DEVICE u8 release_for(u8 flags) const {
    if (setup().kind == LaneKind::children) {
      return kReleaseDevice;  // The task that stands for them takes it further.
    }
    if (setup().times != nullptr) {
      return kReleaseSystem;
    }
    return setup().host_done == nullptr ? 0 : flags & (kReleaseDevice | kReleaseSystem);
  }

  /// In order: the first `count` staged packets have ended.
  RINGLANE_DEVICE void finished_through(u32 count) {
    if (setup().host_done != nullptr) {
      machine_.first([&] { report(0, position_of(count)); });
    }
  }

  /// Out of order: for each bit i of `mask`, staged packet `base` + i has ended.
  RINGLANE_DEVICE void finished(u32 base, u32 mask) {
    if (setup().kind == LaneKind::children) {
      machine_.first(
          [&] { fetch_add<Machine::kReport>(setup().device_done, u64{0} - count_bits(mask)); });
      return;
    }
    machine_.each(mask, [&](u32 bit) {
      const u64 position = position_of(base + bit);
      report(position & setup().mask, position + 1);
      return true;
    });
  }

  /// Unordered: the first `count` staged packets have started, so their slots may be used again.
  RINGLANE_DEVICE void taken(u32 count) {
    if (setup().host_taken != nullptr) {
      machine_.first([&] { store<Machine::kReport>(setup().host_taken, position_of(count)); });
    }
  }

  // The lane's lock.

  /// Promises to start none but the first `count` staged packets, which may take long. The host can
  /// then withdraw the others, and if the lane is unordered, another worker can run them.
  RINGLANE_DEVICE void detach(u32 count) {
    detached_ = true;
    if (is_lane()) {
      taken(count);
      hand_on(ordered() ? Phase::running : Phase::lent, position_of(count));
    }
  }

  /// After detach() and advance(). Returns false if another worker has the lane now.
  RINGLANE_DEVICE bool reattach() {
    detached_ = false;
    if (!is_lane()) {
      return true;
    }
    if (!ordered()) {
      const Turn lent = turn_;
      turn_ = lent.next(Phase::open, position_);
      if (!machine_.once([&] { return replace(&lane_->turn, lent.bits, turn_.bits); })) {
        return false;
      }
      if constexpr (Machine::kReplaceIsSequential) {
        return true;
      }
    }
    reopen();
    return true;
  }

  /// Starts a new turn; nothing may be staged. Sequential, as is the host's spoiling of a stamp: it
  /// sees this turn, or the next fetch sees the spoilt stamp.
  RINGLANE_DEVICE void reopen() {
    turn_ = turn_.next(Phase::open, position_);
    show_turn<Order::sequential>();
  }

  /// Puts the rest among the Offers.
  RINGLANE_DEVICE void yield() {
    Work rest = strand_work(setup().slots + position_, poisoned_);
    if (is_lane()) {
      hand_on(Phase::offered, position_);
      rest = lane_work(lane_ - machine_.state().lanes) | (rest & kPoisonTag);
    }
    machine_.first([&] { offer(machine_.state().offers, setup().priority, rest); });
  }

  /// Leaves the lane for a scan to find, once it has a packet or, if given, once `wait` ends.
  RINGLANE_DEVICE void leave(const Wait* wait) {
    if (wait != nullptr) {
      machine_.first([&] { lane_->wait = *wait; });
    }
    hand_on(wait != nullptr ? Phase::blocked : Phase::idle, position_);
  }

  /// Takes the lane out of service, after the first `count` staged packets.
  RINGLANE_DEVICE void vacate(u32 count) {
    const u32 index = lane_ - machine_.state().lanes;
    machine_.first([&] {
      fetch_and<Order::relaxed>(&machine_.state().occupied[index / kGroupLanes],
                                ~(u64{1} << index % kGroupLanes));
    });
    turn_ = turn_.next(Phase::vacant, position_of(count));
    show_turn<Order::release>();
  }

 private:
  /// The host's word goes last: once that shows the end, the host may free both.
  RINGLANE_DEVICE void report(u64 index, u64 value) {
    if (setup().device_done != setup().host_done) {
      store<Machine::kReport>(&setup().device_done[index], value);
    }
    machine_.tell_host(&setup().host_done[index], value);
  }

  /// To the host, in `kOrder`. It never touches a woven lane's packets, and so needs none there.
  template <Order kOrder>
  RINGLANE_DEVICE void show_turn() {
    if (setup().kind == LaneKind::woven) {
      machine_.first([&] { store<Order::relaxed>(&lane_->turn, turn_.bits); });
    } else {
      machine_.first([&] { store<kOrder>(&lane_->turn, turn_.bits); });
    }
  }

  RINGLANE_DEVICE void hand_on(Phase phase, u64 position) {
    turn_ = turn_.next(phase, position);
    machine_.first([&] {
      lane_->position = position;
      lane_->active_ns = active_ns_;
      // Pairs with replace() in check_lane(), and with the host's look at the turn.
      store<Order::release>(&lane_->turn, turn_.bits);
    });
  }

  Machine& machine_;
  Lane* lane_ = nullptr;  // Null for a strand.
  u64 position_ = 0;      // Of the first staged packet.
  u64 active_ns_ = 0;
  Turn turn_{};
  bool poisoned_ = false;
  bool detached_ = false;
};

}  // namespace ringlane::protocol
