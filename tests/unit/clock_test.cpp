#include "base/clock.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <random>
#include <ringlane/error.hpp>
#include <thread>
#include <utility>
#include <vector>

namespace ringlane::detail {
namespace {

constexpr std::int64_t kMs = 1'000'000;
constexpr std::int64_t kSecond = 1'000 * kMs;

std::int64_t monotonic_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// A moment as both clocks saw it.
struct Moment {
  std::uint64_t device_ns;
  std::int64_t system_ns;
};

/// A GPU's clock in simulated time. It starts at the date, as %globaltimer does, and its samples
/// fall anywhere within their brackets.
class FakeGpu {
 public:
  explicit FakeGpu(double drift) : drift_ppm(drift) {}

  void advance(std::int64_t duration_ns) {
    system_ns += duration_ns;
    elapsed_ns_ += static_cast<double>(duration_ns) * (1 + (drift_ppm * 1e-6));
  }

  [[nodiscard]] Moment now() const {
    const std::uint64_t exact_ns = kEpochNs + static_cast<std::uint64_t>(elapsed_ns_);
    return {.device_ns = exact_ns - (exact_ns % kStepNs), .system_ns = system_ns};
  }

  std::function<ClockSample()> sampler() {
    return [this] {
      ++samples;
      const std::int64_t width_ns = between(1'500, 2'500) + delay_ns;
      const std::int64_t outward_ns = between(0, width_ns);
      ClockSample sample{.before_ns = system_ns, .step_ns = kStepNs};
      advance(outward_ns);
      sample.device_ns = now().device_ns;
      advance(width_ns - outward_ns);
      sample.after_ns = system_ns;
      return sample;
    };
  }

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  double drift_ppm;
  std::int64_t system_ns = 1'000'000 * kSecond;
  std::int64_t delay_ns = 0;
  int samples = 0;

 private:
  static constexpr std::uint64_t kEpochNs = 1'800'000'000'000'000'000;
  static constexpr std::uint64_t kStepNs = 32;

  double elapsed_ns_ = 0;
  std::mt19937 random_{7};
};

std::uint64_t error_ns(DeviceClock& clock, const Moment& moment) {
  return std::abs(clock.to_system(moment.device_ns) - moment.system_ns);
}

TEST(DeviceClock, SamplesNothingUntilUsed) {
  FakeGpu gpu(5);
  const DeviceClock clock(gpu.sampler());
  EXPECT_EQ(gpu.samples, 0);
}

TEST(DeviceClock, BoundIsUnderTwoMicrosecondsAndHoldsForAMinute) {
  for (const double drift_ppm : {3.0, -9.0, 9.0, 80.0}) {
    FakeGpu gpu(drift_ppm);
    DeviceClock clock(gpu.sampler());
    const std::uint64_t end_ns = clock.read().system_ns + (60 * kSecond);
    std::uint64_t worst_ns = 0;
    while (std::cmp_less(gpu.system_ns, end_ns)) {
      gpu.advance(gpu.between(0, 4 * kMs));
      worst_ns = std::max(worst_ns, error_ns(clock, gpu.now()));
    }
    const ClockReading reading = clock.read();
    EXPECT_LE(worst_ns, reading.error_bound_ns);
    EXPECT_LT(reading.error_bound_ns, 2'000U);
    EXPECT_NEAR(reading.drift_ppm, drift_ppm, 0.7);
    EXPECT_EQ(reading.device_hz, 31'250'000U);
    EXPECT_LT(gpu.samples, 600);
  }
}

TEST(DeviceClock, ConvertsLongAfterwardsWithoutSamplesInBetween) {
  FakeGpu gpu(9);
  DeviceClock clock(gpu.sampler());
  clock.refresh();
  std::vector<Moment> moments;
  for (int second = 0; second < 600; ++second) {
    gpu.advance(kSecond);
    moments.push_back(gpu.now());
  }
  for (const Moment& moment : moments) {
    ASSERT_LT(error_ns(clock, moment), 2'000U);
  }
}

TEST(DeviceClock, FollowsAWanderingRateForHoursInBoundedMemory) {
  FakeGpu gpu(6);
  DeviceClock clock(gpu.sampler());
  std::vector<Moment> moments;
  for (int tick = 0; tick < 72'000; ++tick) {
    gpu.drift_ppm = 6 + (3 * std::sin(tick / 3'000.0));
    clock.read();
    gpu.advance(50 * kMs);
    moments.push_back(gpu.now());
    gpu.advance(50 * kMs);
  }
  const std::uint64_t bound_ns = clock.read().error_bound_ns;
  EXPECT_LT(bound_ns, 2'000U);
  EXPECT_LE(clock.segments(), DeviceClock::kMaxSegments);
  for (const Moment& moment : moments) {
    ASSERT_LE(error_ns(clock, moment), bound_ns);
  }
}

TEST(DeviceClock, AnswersStayTheSameAndInOrderAcrossRecalibrations) {
  FakeGpu gpu(-7);
  DeviceClock clock(gpu.sampler());
  ClockReading last = clock.read();
  std::vector<Moment> answers;
  for (int round = 0; round < 5'000; ++round) {
    gpu.advance(std::int64_t{1} << gpu.between(0, 28));
    const std::uint64_t device_ns = gpu.now().device_ns;
    answers.push_back({.device_ns = device_ns, .system_ns = clock.to_system(device_ns)});
    if (round % 3 == 0) {
      const ClockReading reading = clock.read();
      ASSERT_GE(reading.device_ns, last.device_ns);
      ASSERT_GE(reading.cpu_ns, last.cpu_ns);
      ASSERT_GE(reading.system_ns, last.system_ns);
      last = reading;
    }
  }
  EXPECT_TRUE(std::ranges::is_sorted(answers, {}, &Moment::system_ns));
  for (const Moment& answer : answers) {
    ASSERT_EQ(clock.to_system(answer.device_ns), answer.system_ns);
    ASSERT_LE(clock.to_system(answer.device_ns - 1), answer.system_ns);
    ASSERT_GE(clock.to_system(answer.device_ns + 1), answer.system_ns);
  }
}

TEST(DeviceClock, ADisturbedSampleDoesNotSpoilTheBound) {
  FakeGpu gpu(5);
  DeviceClock clock(gpu.sampler());
  clock.read();
  gpu.advance(10 * kSecond);
  clock.read();
  gpu.advance(10 * kMs);
  gpu.delay_ns = 200'000;
  EXPECT_LT(clock.read().error_bound_ns, 2'000U);
  EXPECT_LT(error_ns(clock, gpu.now()), 2'000U);
}

TEST(DeviceClock, BoundGrowsWhenTheSamplesAreAllWide) {
  FakeGpu gpu(5);
  gpu.delay_ns = 20'000;
  DeviceClock clock(gpu.sampler());
  EXPECT_GT(clock.read().error_bound_ns, 10'000U);
}

TEST(DeviceClock, BoundOwnsUpToAJumpInRateAndTheMapRecovers) {
  FakeGpu gpu(5);
  DeviceClock clock(gpu.sampler());
  clock.read();
  const auto worst_over = [&](int milliseconds) {
    std::uint64_t worst_ns = 0;
    for (int tick = 0; tick < milliseconds; ++tick) {
      gpu.advance(kMs);
      worst_ns = std::max(worst_ns, error_ns(clock, gpu.now()));
    }
    return worst_ns;
  };
  worst_over(10'000);
  gpu.drift_ppm = 150;
  const std::uint64_t during_ns = worst_over(1'000);
  EXPECT_GT(during_ns, 2'000U);
  EXPECT_LE(during_ns, clock.read().error_bound_ns);
  EXPECT_LT(worst_over(1'000), 2'000U);
}

TEST(DeviceClock, BoundCoversTimesFromBeforeTheFirstSample) {
  FakeGpu gpu(9);
  DeviceClock clock(gpu.sampler());
  const Moment early = gpu.now();
  gpu.advance(kSecond);
  const std::uint64_t off_ns = error_ns(clock, early);
  EXPECT_LE(off_ns, clock.read().error_bound_ns);
}

TEST(DeviceClock, ATimeFarInTheFutureDoesNotFreezeTheMap) {
  FakeGpu gpu(9);
  DeviceClock clock(gpu.sampler());
  EXPECT_GT(clock.to_system(~std::uint64_t{0}), gpu.system_ns);
  gpu.advance(10 * kSecond);
  EXPECT_LT(error_ns(clock, gpu.now()), 2'000U);
}

TEST(DeviceClock, RefreshSamplesOnlyWhenTheLastSampleIsOld) {
  FakeGpu gpu(5);
  gpu.system_ns = monotonic_ns() - kSecond;
  DeviceClock clock(gpu.sampler());
  clock.refresh();
  gpu.advance(3'600 * kSecond);
  clock.refresh();
  EXPECT_EQ(gpu.samples, 2);
  clock.refresh();
  EXPECT_EQ(gpu.samples, 2);
}

TEST(DeviceClock, IsTheIdentityOnTheHostsOwnClock) {
  DeviceClock clock([] {
    const std::int64_t now_ns = monotonic_ns();
    return ClockSample{static_cast<std::uint64_t>(now_ns), now_ns, now_ns};
  });
  for (const std::int64_t time_ns : {std::int64_t{1}, monotonic_ns(), monotonic_ns() * 2}) {
    EXPECT_EQ(clock.to_system(time_ns), time_ns);
  }
  const ClockReading reading = clock.read();
  EXPECT_EQ(reading.system_ns, reading.device_ns);
  EXPECT_EQ(reading.drift_ppm, 0);
  EXPECT_EQ(reading.error_bound_ns, 1U);
}

TEST(DeviceClock, AFailedSampleChangesNothing) {
  FakeGpu gpu(5);
  bool lost = false;
  DeviceClock clock([&, sample = gpu.sampler()] {
    return lost ? throw Error(ErrorCode::device_lost, "lost") : sample();
  });
  const ClockReading reading = clock.read();
  lost = true;
  EXPECT_THROW(clock.read(), Error);
  EXPECT_EQ(clock.to_system(reading.device_ns), static_cast<std::int64_t>(reading.system_ns));
}

TEST(DeviceClock, ThreadsShareOneMap) {
  FakeGpu gpu(5);
  DeviceClock clock(gpu.sampler());
  std::atomic<int> disagreements = 0;
  const auto use = [&] {
    for (int round = 0; round < 1'000; ++round) {
      clock.refresh();
      const ClockReading reading = clock.read();
      disagreements +=
          std::cmp_equal(clock.to_system(reading.device_ns), reading.system_ns) ? 0 : 1;
    }
  };
  std::thread other(use);
  use();
  other.join();
  EXPECT_EQ(disagreements, 0);
}

}  // namespace
}  // namespace ringlane::detail
