#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "executor/packets.hpp"
#include "runtime/block_pool.hpp"

namespace ringlane::detail {

/// A word of host memory, and the value at which what it stands for has happened.
struct Milestone {
  const u64* word = nullptr;
  u64 value = 0;

  [[nodiscard]] bool passed() const { return abi::load<Order::acquire>(word) >= value; }
};

/// The host's end of a lane. A packet's *number* is its position plus 1.
///
/// Any thread may append without a lock, unless the ring is *held*, which it is at first. The
/// engine holds a ring whenever the next task needs more than a packet appended.
class Ring {
 public:
  struct Shape {
    u32 capacity;
    bool ordered;
    bool timed;
  };

  explicit Ring(const Shape& shape) : shape_(shape) {}

  /// Gives the ring its memory and its lane. Nothing may be appended before.
  void furnish(BlockPool& host, BlockPool& device, u32 lane);
  /// Frees the slots of a ring whose lane has closed. Its milestones stay valid.
  void strip();
  [[nodiscard]] bool furnished() const { return static_cast<bool>(slots_); }

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] u32 lane() const { return lane_; }
  [[nodiscard]] const Slot* slots() const { return slots_.as<Slot>(); }
  /// The packet that puts the lane into service at the present tail.
  [[nodiscard]] Packet opening(Priority priority, bool warm = false) const;

  // Appending.

  enum class Refusal : u8 { none, held, full };
  struct Reservation {
    u64 position;
    Refusal refusal;
  };

  /// Takes the next position, which the caller must write() at once. Sequential: if the caller then
  /// finds the executor awake, the host's next probe waits for its packet; see is_written().
  [[gnu::always_inline]] Reservation reserve(bool even_if_held = false) {
    u64 tail = tail_.load(std::memory_order_acquire);  // Pairs with let_go().
    while (true) {
      if (tail >= kHeld && !even_if_held) {
        return {0, Refusal::held};
      }
      const u64 position = tail & ~kHeld;
      if (position >= limit_.load(std::memory_order_acquire) && !has_room(position + 1)) {
        return {0, Refusal::full};
      }
      prefetch(position);
      if (tail_.compare_exchange_weak(tail, tail + 1)) {
        if (shape_.ordered || occupy(position)) {
          return {position, Refusal::none};
        }
        tail = tail_.load(std::memory_order_acquire);
      }
    }
  }

  [[gnu::always_inline]] void write(u64 position, const Packet& packet) {
    write_slot(slot(position), packet, position);
  }

  /// Asks for the cache lines of the next few slots, all at once. The device takes each line that
  /// it polls, and getting one back takes as long as many submissions. The ring must be furnished.
  void prefetch(u64 position) const {
    constexpr u64 kSlots = 8;
    const u64 first = std::min(position & mask(), shape_.capacity - kSlots);
    const auto* lines = reinterpret_cast<const char*>(&slot(first));
#pragma GCC unroll 16
    for (u64 offset = 0; offset < kSlots * sizeof(Slot); offset += kLineBytes) {
#if defined(__x86_64__)
      asm volatile("prefetchw %0" : : "m"(lines[offset]));  // The built-in needs a flag for this.
#else
      __builtin_prefetch(lines + offset, 1);
#endif
    }
  }

  /// Returns the tail, which only the holder moves from now on.
  u64 hold() { return tail_.fetch_or(kHeld) & ~kHeld; }
  void let_go() { tail_.fetch_and(~kHeld); }
  [[nodiscard]] u64 tail() const { return tail_.load() & ~kHeld; }

  /// Whether all that was reserved has been written. Under the engine's lock.
  bool is_written();

  /// Whether positions before `end` can be written.
  bool has_room(u64 end);
  /// When there will be room for one more, unless times are still to be collected.
  [[nodiscard]] Milestone room() const { return {taken_word(), tail() - shape_.capacity + 1}; }

  // Progress.

  /// When the packet with this number has ended, for the host and for the device.
  [[nodiscard]] Milestone end_of(u64 number) const { return {host_done() + index(number), number}; }
  [[nodiscard]] protocol::Wait wait_for(u64 number) const;

  /// Something that has yet to happen before all of the first `count` packets have ended.
  std::optional<Milestone> outstanding(u64 count);
  /// The numbers of the packets that have not ended, in order.
  [[nodiscard]] std::vector<u64> unfinished() const;
  /// The kernel that the packet with this number runs, unless its slot has moved on.
  [[nodiscard]] std::optional<abi::u16> entry_of(u64 number) const;

  // Times. The slots of a timed, ordered ring are kept until their times are collected.

  [[nodiscard]] const protocol::PacketTimes& times(u64 position) const {
    return times_.as<protocol::PacketTimes>()[position & mask()];
  }
  [[nodiscard]] u64 collected() const { return collected_.load(std::memory_order_acquire); }
  void set_collected(u64 count) { collected_.store(count, std::memory_order_release); }

  // Withdrawing; see protocol::Turn.

  /// Makes a reserved packet look unwritten. Does nothing if the slot has moved on.
  void spoil(u64 position);
  /// Turns a spoilt packet, which has not started, into one that does nothing.
  void blank(u64 position);

 private:
  static constexpr u64 kLineBytes = 64;
  static constexpr u64 kHeld = u64{1} << 63U;
  /// host_words_ starts with the count of taken packets, alone in its cache line.
  static constexpr std::size_t kDoneOffset = 8;

  [[nodiscard]] u64 mask() const { return shape_.capacity - 1; }
  [[nodiscard]] Slot& slot(u64 position) const { return slots_.as<Slot>()[position & mask()]; }
  [[nodiscard]] u64 index(u64 number) const { return shape_.ordered ? 0 : (number - 1) & mask(); }
  [[nodiscard]] u64* host_done() const { return host_words_.as<u64>() + kDoneOffset; }
  [[nodiscard]] u64* device_done() const {
    return device_words_ ? device_words_.as<u64>() : host_done();
  }
  [[nodiscard]] u64* taken_word() const {
    return shape_.ordered ? host_done() : host_words_.as<u64>();
  }

  /// Unordered. If the slot's last task still runs, fills the position with a gap and returns
  /// false: a long task must neither stop the ring nor have its word overtaken.
  bool occupy(u64 position) {
    Occupant& occupant = occupants_[position & mask()];
    // Relaxed: a lap ago, the stamp released it, and the room for this position was acquired since.
    const u64 last = occupant.load(std::memory_order_relaxed);
    // The device is writing the word's neighbours, so it is read only if no wait has seen the end.
    if (last > drained_.load(std::memory_order_acquire) &&
        abi::load<Order::acquire>(host_done() + (position & mask())) < last) {
      leave_gap(position);
      return false;
    }
    occupant.store(position + 1, std::memory_order_relaxed);
    return true;
  }

  void leave_gap(u64 position);

  using Occupant = std::atomic<u64>;

  alignas(64) std::atomic<u64> tail_{kHeld};
  std::atomic<u64> limit_{0};  // Positions before it were found free. It may lag.
  Shape shape_;
  u32 lane_ = 0;
  Block slots_;
  Block host_words_;
  Block device_words_;
  Block times_;
  std::vector<Occupant> occupants_;  // Unordered: the number of each slot's last task.
  alignas(64) std::atomic<u64> collected_{0};
  std::atomic<u64> drained_{0};  // This many packets are known to have ended. It may lag.
  u64 written_ = 0;              // And this many to have been written.
};

}  // namespace ringlane::detail
