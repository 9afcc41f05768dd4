#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "base/wait.hpp"
#include "executor/protocol/state.hpp"
#include "runtime/ring.hpp"

namespace ringlane::detail {

/// The host's side of the resident executor: its lanes, its messages, waking it and parking it.
///
/// Unless a function says that any thread may call it, the caller holds the engine's lock.
class Resident {
 public:
  Resident(Backend& backend, BlockPool& host, BlockPool& device, Supervisor& supervisor,
           Doorbell& dispatcher, bool dedicated);
  Resident(const Resident&) = delete;
  Resident& operator=(const Resident&) = delete;
  ~Resident();

  // Waking and parking.

  /// Any thread, after writing a packet, or a sequential store that may let a lane go on.
  void wake() {
    // Sequential, as in tend(): this sees the probe begin, or the probe sees the change.
    if (activity_.load() != Activity::awake) {
      wake_slowly();
    }
    if (dozes_) {
      backend_.nudge();
    }
  }

  /// Parks the executor once nothing has woken it for a while and it reports having nothing to do.
  /// `is_written` is Ring::is_written for every ring that is appended to without the lock.
  void tend(std::int64_t now, const std::function<bool()>& is_written);
  /// Whether tend() is about to ask for that report. Whatever changes after that must wake().
  [[nodiscard]] bool probe_is_due(std::int64_t now) const {
    return !dedicated_ && now >= next_probe_ns_ && activity_.load() == Activity::awake;
  }
  /// Any thread.
  [[nodiscard]] bool parked() const { return activity_.load() == Activity::parked; }
  /// Whether tend() has more to do.
  [[nodiscard]] bool needs_tending() const { return !parked() || !seen_stopped_; }
  /// Any thread. Parks it for good, whatever it has left to do.
  void dismiss();

  /// While there are any, leases do not end. Wakes the executor for a new one.
  void count_stream_holds(int change);

  // Lanes.

  /// Throws Error if all are in use.
  u32 acquire_lane();
  [[nodiscard]] std::size_t free_lanes() const {
    return protocol::kMaxLanes - fresh_lanes_ + free_lanes_.size();
  }
  /// The lane must be vacant.
  void release_lane(u32 lane);
  /// Has a worker perform the packet, soon, and in the order of these calls.
  void command(const Packet& packet);
  /// Passes on the commands that found no room. Returns whether any are left.
  bool flush_commands();

  /// After spoiling packets of the ring: how far its lane has come. It starts no spoilt packet from
  /// that position on. Gives nothing if the device is lost.
  std::optional<u64> settled_position(const Ring& ring);
  /// After rewriting packets: makes blocked lanes read theirs again.
  void revise();

  // Messages.

  [[nodiscard]] abi::Outbox* outbox() const { return outbox_.as<abi::Outbox>(); }
  /// Any thread. Applies the signal changes that have arrived, and keeps the calls for
  /// take_calls(). Returns whether there were any messages.
  bool drain();
  std::vector<u64> take_calls();
  /// While any task may send messages, a thread of its own drains them now and then. The device can
  /// wait for that, and the dispatcher can be stuck in the driver, waiting for the device.
  void count_senders(int change);

  /// Any thread.
  [[nodiscard]] u32 round_ns(u32 entry) const {
    return abi::load<Order::relaxed>(&control().round_ns[entry]);
  }
  void forget_pace(u32 entry) { abi::store<Order::relaxed>(&control().round_ns[entry], 0); }

  /// Any thread. Words of device memory that workers use meanwhile.
  [[nodiscard]] u64 read_word(const u64* word) const;
  void write_word(u64* word, u64 value) const;

 private:
  enum class Activity : u8 { awake, probing, parked };

  [[nodiscard]] protocol::Control& control() const { return *control_.as<protocol::Control>(); }
  [[nodiscard]] protocol::State* state() const { return state_.as<protocol::State>(); }
  void wake_slowly();
  [[nodiscard]] bool has_offers() const;

  Backend& backend_;
  Doorbell& dispatcher_;
  const bool dedicated_;
  const bool dozes_;

  Block control_;
  Block state_;
  Block offers_;
  Block outbox_;
  Block messages_;
  Block applied_;

  alignas(64) std::atomic<Activity> activity_{Activity::parked};
  alignas(64) std::mutex activity_mutex_;  // Held to go to or from parked.
  bool dismissed_ = false;
  bool seen_stopped_ = true;
  std::int64_t next_probe_ns_ = 0;

  Ring commands_;
  std::deque<Packet> waiting_commands_;
  u32 fresh_lanes_ = 0;
  std::set<u32> free_lanes_;  // The lowest goes first, which keeps scans short.

  std::mutex drain_mutex_;
  std::vector<u64> calls_;
  std::atomic<int> senders_{0};  // Below 0 once the courier is to end.
  Doorbell courier_bell_;
  std::thread courier_;
};

}  // namespace ringlane::detail
