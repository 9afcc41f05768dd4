// Maps a device's clock to CLOCK_MONOTONIC.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <mutex>
#include <ringlane/time.hpp>
#include <vector>

#include "base/wait.hpp"

namespace ringlane::detail {

/// The device's clock was `device_ns` at some moment between two readings of CLOCK_MONOTONIC.
struct ClockSample {
  std::uint64_t device_ns = 0;
  std::int64_t before_ns = 0;
  std::int64_t after_ns = 0;
  std::uint64_t step_ns = 1;  ///< The device clock's resolution.

  [[nodiscard]] std::int64_t width_ns() const { return after_ns - before_ns; }
  /// For a device whose clock is the host's.
  static ClockSample of_host() {
    const std::int64_t now = now_ns();
    return {static_cast<std::uint64_t>(now), now, now};
  }
};

/// The map is a chain of straight segments that passes through the samples. A new sample changes
/// only the part that nobody has asked about yet, so answers stay valid and stay in order.
///
/// Every call is thread-safe, and may throw what `sample` throws, which changes nothing.
class DeviceClock {
 public:
  /// Past this many segments the oldest are merged, which moves their times within the bound.
  static constexpr std::size_t kMaxSegments = 16'384;

  /// `sample` is first called on first use, and by one thread at a time.
  explicit DeviceClock(std::function<ClockSample()> sample);

  /// Takes a sample. The error bound covers every time since the first sample at which refresh()
  /// was being called, and every earlier one that was converted. The drift reads 0 until the
  /// samples span enough time to measure it: some 15 ms on a GPU.
  ClockReading read();

  /// Takes a sample if the last is older than 100 ms. Otherwise it takes no lock.
  void refresh();

  /// Never decreases as `device_ns` grows. Takes a sample if the time is too far past the last.
  std::int64_t to_system(std::uint64_t device_ns);

  [[nodiscard]] std::size_t segments() const;

 private:
  /// A point that lies within `error_ns` of the true map.
  struct Fix {
    std::int64_t device_ns = 0;
    std::int64_t system_ns = 0;
    double error_ns = 0;
  };

  /// Applies from its start until the next segment's.
  struct Segment {
    std::int64_t device_ns = 0;
    std::int64_t system_ns = 0;
    double rate = 1;  // System nanoseconds for each of the device's.

    [[nodiscard]] std::int64_t at(std::int64_t time_ns) const;
    void aim_at(const Segment& next);
  };

  ClockSample tightest_sample();
  std::int64_t calibrate();
  [[nodiscard]] Fix predict(std::int64_t device_ns) const;
  void measure_rate(const Fix& fix);
  void steer_towards(const Fix& fix);
  void merge_old_segments();
  [[nodiscard]] std::int64_t reach_ns() const;
  [[nodiscard]] std::int64_t evaluate(std::int64_t device_ns) const;
  std::int64_t convert(std::int64_t device_ns);

  const std::function<ClockSample()> sample_;

  // Written under mutex_. Relaxed: they guard no other data, and a stale value only costs the lock.
  std::atomic<std::int64_t> refresh_due_ns_ = std::numeric_limits<std::int64_t>::min();
  std::atomic<bool> same_clock_ = false;  // The device reads CLOCK_MONOTONIC itself.

  mutable std::mutex mutex_;
  std::vector<Segment> segments_;
  std::int64_t settled_ns_ = 0;  // Up to this device time, the map no longer changes.
  Fix latest_;
  Fix baseline_;       // The rate is measured from here,
  Fix next_baseline_;  // and later from here.
  double rate_ = 1;
  double rate_error_;
  double first_error_ns_ = 0;
  double error_bound_ns_ = 0;
  std::uint64_t step_ns_ = 1;
  ClockReading last_reading_;
};

}  // namespace ringlane::detail
