#include "base/clock.hpp"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <iterator>
#include <utility>

namespace ringlane::detail {
namespace {

constexpr std::int64_t kNsPerSecond = 1'000'000'000;
constexpr std::int64_t kRefreshPeriodNs = 100'000'000;

// A bracket wider than this was probably disturbed, and is worth a few more tries.
constexpr std::int64_t kWideBracketNs = 3'000;
constexpr int kTries = 3;

// How far two crystals may disagree, for as long as the rate has not been measured.
constexpr double kUnmeasuredRateError = 200e-6;
// How far temperature and NTP may move the rate from its recent average.
constexpr double kRateWander = 2e-6;
// The rate is averaged over one to two such spans: long enough to drown the brackets' widths.
constexpr std::int64_t kBaselineNs = 4 * kNsPerSecond;

// What running past the last sample may add to that sample's own error.
constexpr double kExtrapolationBudgetNs = 400;
// A correction is spread over at least this long, so that it stretches no task by more than 1%.
constexpr std::int64_t kShortestCorrectionNs = 250'000;

// Later device times are no real readings, and would overflow the arithmetic.
constexpr std::uint64_t kLatestDeviceNs = std::uint64_t{1} << 62;

std::int64_t to_ns(const timespec& time) { return (time.tv_sec * kNsPerSecond) + time.tv_nsec; }

std::uint64_t frequency_hz(clockid_t clock) {
  timespec step{};
  clock_getres(clock, &step);
  return kNsPerSecond / std::max<std::int64_t>(to_ns(step), 1);
}

/// CLOCK_MONOTONIC_RAW minus CLOCK_MONOTONIC, from the try that was least disturbed.
std::int64_t raw_offset_ns() {
  std::int64_t offset_ns = 0;
  std::int64_t narrowest_ns = std::numeric_limits<std::int64_t>::max();
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const std::int64_t before_ns = now_ns();
    timespec raw{};
    clock_gettime(CLOCK_MONOTONIC_RAW, &raw);
    const std::int64_t width_ns = now_ns() - before_ns;
    if (width_ns < narrowest_ns) {
      narrowest_ns = width_ns;
      offset_ns = to_ns(raw) - before_ns - (width_ns / 2);
    }
  }
  return offset_ns;
}

double span_ns(std::int64_t from_ns, std::int64_t to_ns) {
  return static_cast<double>(to_ns - from_ns);
}

}  // namespace

std::int64_t DeviceClock::Segment::at(std::int64_t time_ns) const {
  return system_ns + std::llround(span_ns(device_ns, time_ns) * rate);
}

void DeviceClock::Segment::aim_at(const Segment& next) {
  rate = span_ns(system_ns, next.system_ns) / span_ns(device_ns, next.device_ns);
}

DeviceClock::DeviceClock(std::function<ClockSample()> sample)
    : sample_(std::move(sample)), rate_error_(kUnmeasuredRateError) {}

ClockReading DeviceClock::read() {
  const std::lock_guard lock(mutex_);
  const std::int64_t device_ns =
      std::max(calibrate(), static_cast<std::int64_t>(last_reading_.device_ns));
  const std::int64_t system_ns = convert(device_ns);
  const auto cpu_ns = static_cast<std::uint64_t>(system_ns + raw_offset_ns());
  last_reading_ = {
      .device_ns = static_cast<std::uint64_t>(device_ns),
      .cpu_ns = std::max(cpu_ns, last_reading_.cpu_ns),
      .system_ns = static_cast<std::uint64_t>(system_ns),
      .device_hz = kNsPerSecond / step_ns_,
      .cpu_hz = frequency_hz(CLOCK_MONOTONIC_RAW),
      .system_hz = frequency_hz(CLOCK_MONOTONIC),
      .error_bound_ns = static_cast<std::uint64_t>(std::ceil(error_bound_ns_)),
      .drift_ppm = ((1 / rate_) - 1) * 1e6,
  };
  return last_reading_;
}

void DeviceClock::refresh() {
  const auto due = [this] { return now_ns() >= refresh_due_ns_.load(std::memory_order_relaxed); };
  if (same_clock_.load(std::memory_order_relaxed) || !due()) {
    return;
  }
  const std::lock_guard lock(mutex_);
  if (due()) {
    calibrate();
  }
}

std::int64_t DeviceClock::to_system(std::uint64_t device_ns) {
  const auto time_ns = static_cast<std::int64_t>(std::min(device_ns, kLatestDeviceNs));
  if (same_clock_.load(std::memory_order_relaxed)) {
    return time_ns;
  }
  const std::lock_guard lock(mutex_);
  if (segments_.empty() || time_ns - latest_.device_ns > reach_ns()) {
    calibrate();
  }
  return convert(time_ns);
}

std::size_t DeviceClock::segments() const {
  const std::lock_guard lock(mutex_);
  return segments_.size();
}

ClockSample DeviceClock::tightest_sample() {
  ClockSample best = sample_();
  for (int attempt = 1; attempt < kTries && best.width_ns() > kWideBracketNs; ++attempt) {
    best = std::ranges::min(best, sample_(), {}, &ClockSample::width_ns);
  }
  return best;
}

/// Works a new sample into the map, and returns its device time.
std::int64_t DeviceClock::calibrate() {
  const ClockSample sample = tightest_sample();
  const auto device_ns = static_cast<std::int64_t>(sample.device_ns);
  step_ns_ = std::max<std::uint64_t>(sample.step_ns, 1);
  refresh_due_ns_.store(sample.after_ns + kRefreshPeriodNs, std::memory_order_relaxed);
  if (sample.before_ns == device_ns && sample.after_ns == device_ns) {
    same_clock_.store(true, std::memory_order_relaxed);
    error_bound_ns_ = static_cast<double>(step_ns_);
    return device_ns;
  }

  // Readings lag by up to a step: this one, and those that will be converted.
  Fix fix{.device_ns = device_ns,
          .system_ns = sample.before_ns + (sample.width_ns() / 2),
          .error_ns = (static_cast<double>(sample.width_ns()) / 2) + static_cast<double>(step_ns_)};
  if (segments_.empty()) {
    // The first segment also serves all earlier times, so it must keep its rate.
    segments_.push_back({.device_ns = fix.device_ns - 1, .system_ns = fix.system_ns - 1});
    settled_ns_ = fix.device_ns;
    first_error_ns_ = fix.error_ns;
    baseline_ = next_baseline_ = fix;
  } else if (const Fix expected = predict(device_ns);
             sample.width_ns() > kWideBracketNs && expected.error_ns < fix.error_ns &&
             sample.before_ns <= expected.system_ns && expected.system_ns <= sample.after_ns) {
    fix = expected;
  } else {
    measure_rate(fix);
  }
  steer_towards(fix);
  latest_ = fix;
  if (segments_.size() >= kMaxSegments) {
    merge_old_segments();
  }
  return device_ns;
}

DeviceClock::Fix DeviceClock::predict(std::int64_t device_ns) const {
  const double elapsed_ns = span_ns(latest_.device_ns, device_ns);
  return {.device_ns = device_ns,
          .system_ns = latest_.system_ns + std::llround(elapsed_ns * rate_),
          .error_ns = latest_.error_ns + (std::abs(elapsed_ns) * rate_error_)};
}

void DeviceClock::measure_rate(const Fix& fix) {
  const Fix expected = predict(fix.device_ns);
  const double miss_ns = std::abs(span_ns(expected.system_ns, fix.system_ns));
  if (miss_ns > expected.error_ns + fix.error_ns) {
    // The rate has jumped, as when NTP starts a correction. Own up to what that may have done to
    // the times since the last sample, and measure afresh.
    const auto elapsed_ns = std::max(span_ns(latest_.device_ns, fix.device_ns), 1.0);
    const double share = std::min(static_cast<double>(reach_ns()) / elapsed_ns, 1.0);
    const double strayed_ns = (miss_ns + latest_.error_ns + fix.error_ns) * share;
    error_bound_ns_ = std::max(error_bound_ns_, latest_.error_ns + strayed_ns);
    baseline_ = next_baseline_ = fix;
    rate_error_ = kUnmeasuredRateError;
    return;
  }

  if (fix.device_ns - next_baseline_.device_ns >= kBaselineNs) {
    baseline_ = std::exchange(next_baseline_, fix);
  }
  const double elapsed_ns = span_ns(baseline_.device_ns, fix.device_ns);
  const double error_ns = baseline_.error_ns + fix.error_ns + (kRateWander * elapsed_ns);
  if (error_ns < kUnmeasuredRateError * elapsed_ns) {
    rate_ = span_ns(baseline_.system_ns, fix.system_ns) / elapsed_ns;
    rate_error_ = error_ns / elapsed_ns;
  }
}

/// Replaces the unsettled end of the map with a bridge to the line through `fix`. Both ends of the
/// bridge are within the error bound, and so is all between them.
void DeviceClock::steer_towards(const Fix& fix) {
  Segment bridge{.device_ns = settled_ns_, .system_ns = evaluate(settled_ns_)};
  while (segments_.back().device_ns >= bridge.device_ns) {
    segments_.pop_back();
  }

  const Segment line{.device_ns = fix.device_ns, .system_ns = fix.system_ns, .rate = rate_};
  const std::int64_t join_ns = std::max(fix.device_ns, settled_ns_ + kShortestCorrectionNs);
  const Segment onward{.device_ns = join_ns,
                       .system_ns = std::max(line.at(join_ns), bridge.system_ns),
                       .rate = rate_};
  bridge.aim_at(onward);
  segments_.push_back(bridge);
  segments_.push_back(onward);
  settled_ns_ = std::max(settled_ns_, fix.device_ns);

  const double held_back_ns = span_ns(line.at(join_ns), onward.system_ns);
  error_bound_ns_ = std::max(error_bound_ns_, fix.error_ns + held_back_ns + kExtrapolationBudgetNs);
}

/// Of every second corner in the older half, removes the straighter half. Corners that follow a
/// real change of rate stay longest.
void DeviceClock::merge_old_segments() {
  const auto bend_ns = [this](std::size_t index) {
    Segment chord = segments_[index - 1];
    chord.aim_at(segments_[index + 1]);
    return std::abs(chord.at(segments_[index].device_ns) - segments_[index].system_ns);
  };
  std::vector<std::pair<std::int64_t, std::size_t>> corners;
  for (std::size_t index = 2; index < segments_.size() / 2; index += 2) {
    corners.emplace_back(bend_ns(index), index);
  }
  std::ranges::sort(corners);
  corners.resize(corners.size() / 2);

  constexpr double kRemoved = -1;
  for (const auto& [bend, index] : corners) {
    segments_[index - 1].aim_at(segments_[index + 1]);
    segments_[index].rate = kRemoved;
  }
  std::erase_if(segments_, [](const Segment& segment) { return segment.rate == kRemoved; });
}

/// How far past the last sample the map can be trusted.
std::int64_t DeviceClock::reach_ns() const {
  return static_cast<std::int64_t>(kExtrapolationBudgetNs / rate_error_);
}

std::int64_t DeviceClock::evaluate(std::int64_t device_ns) const {
  if (device_ns >= segments_.back().device_ns) {
    return segments_.back().at(device_ns);
  }
  const auto next = std::ranges::upper_bound(std::next(segments_.begin()), segments_.end(),
                                             device_ns, {}, &Segment::device_ns);
  return std::prev(next)->at(device_ns);
}

/// Evaluates the map, and commits to the answer.
std::int64_t DeviceClock::convert(std::int64_t device_ns) {
  if (same_clock_.load(std::memory_order_relaxed)) {
    return device_ns;
  }
  const double unsampled_ns = span_ns(device_ns, segments_.front().device_ns);
  if (unsampled_ns > 0) {
    error_bound_ns_ =
        std::max(error_bound_ns_, first_error_ns_ + (unsampled_ns * kUnmeasuredRateError));
  }
  // A time that is still far in the future must not freeze the map until then.
  if (device_ns - latest_.device_ns <= reach_ns()) {
    settled_ns_ = std::max(settled_ns_, device_ns);
  }
  return evaluate(device_ns);
}

}  // namespace ringlane::detail
