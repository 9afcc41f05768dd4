#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace ringlane::hsa {

/// A queue's write index, and which of the packets before it have had their doorbell.
///
/// A program may copy a packet header first, so a valid header does not prove it whole. Nor does a
/// later packet's doorbell, which another thread may have rung. A doorbell therefore covers only
/// the packets that its own thread reserved. Thread-safe.
class Reservations {
 public:
  struct Progress {
    std::uint64_t rings = 0;
    std::uint64_t rung = 0;    ///< Every packet before this one has had its doorbell.
    std::uint64_t passed = 0;  ///< No packet before this one is sure to get a doorbell of its own.
  };

  /// The doorbell of a soft queue is an ordinary signal, so there is nothing to track.
  explicit Reservations(bool tracked) : tracked_(tracked) {}

  [[nodiscard]] std::uint64_t write_index() const { return write_index_.load(); }

  /// Sets the write index to `next(before)`, and returns `before`.
  template <class Next>
  std::uint64_t update(Next next) {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t before = write_index_.load();
    move_write_index(before, next(before));
    return before;
  }

  /// The caller then notifies the doorbell's waiters.
  void ring(std::uint64_t value);
  /// Stops awaiting the doorbell of the reservation that holds `index`, the first packet not read.
  void assume_rung(std::uint64_t index);

  /// Cheap to poll.
  [[nodiscard]] std::uint64_t rings() const { return rings_.load(); }
  /// Acquires what the threads that rang wrote before.
  [[nodiscard]] Progress progress() const;

 private:
  struct Reservation {
    std::uint64_t first;
    std::uint64_t end;
    std::thread::id thread;
  };

  void move_write_index(std::uint64_t from, std::uint64_t to);
  void drop_empty();

  const bool tracked_;
  mutable std::mutex mutex_;  // Guards every write below. The atomics are read without it.
  std::atomic<std::uint64_t> write_index_ = 0;
  std::atomic<std::uint64_t> rings_ = 0;
  std::uint64_t passed_ = 0;
  std::vector<Reservation> unrung_;  // In ascending order.
};

}  // namespace ringlane::hsa
