#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ringlane/error.hpp>
#include <ringlane/stream/statistics.hpp>

namespace ringlane::stream {
namespace {

// Each doubling of the duration has kSteps buckets. Below 2 x kSteps ns, every value has its own.
constexpr unsigned kStepBits = 6;
constexpr std::size_t kSteps = std::size_t{1} << kStepBits;
constexpr std::size_t kBuckets = (64 - kStepBits) * kSteps;

std::size_t bucket_of(std::uint64_t ns) {
  const unsigned shift = std::max<unsigned>(std::bit_width(ns), kStepBits + 1) - kStepBits - 1;
  return shift * kSteps + (ns >> shift);
}

std::uint64_t lowest_in(std::size_t bucket) {
  const std::size_t shift = std::max<std::size_t>(bucket / kSteps, 1) - 1;
  return (bucket - shift * kSteps) << shift;
}

std::string with_unit(std::uint64_t ns) {
  const auto value = static_cast<double>(ns);
  if (value < 1e3) {
    return fmt::format("{} ns", ns);
  }
  if (value < 1e6) {
    return fmt::format("{:.1f} us", value / 1e3);
  }
  return value < 1e9 ? fmt::format("{:.1f} ms", value / 1e6) : fmt::format("{:.1f} s", value / 1e9);
}

}  // namespace

std::string_view to_string(Drop cause) {
  constexpr std::array<std::string_view, kDrops.size()> kNames{
      "ring_full", "socket", "too_large", "late", "duplicate", "malformed", "filtered"};
  return kNames.at(static_cast<std::size_t>(cause));
}

Histogram::Histogram() : buckets_(kBuckets) {}

Histogram::Histogram(std::span<const std::uint64_t> buckets, std::chrono::nanoseconds max)
    : buckets_(buckets.begin(), buckets.end()),
      count_(std::accumulate(buckets.begin(), buckets.end(), std::uint64_t{0})),
      max_(max) {
  if (buckets.size() != kBuckets) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("a Histogram has {} buckets, not {}", kBuckets, buckets.size()));
  }
}

void Histogram::add(std::chrono::nanoseconds duration) {
  ++buckets_[bucket_of(std::max<std::int64_t>(duration.count(), 0))];
  ++count_;
  max_ = std::max(max_, duration);
}

std::chrono::nanoseconds Histogram::percentile(double percent) const {
  const double rank = std::max(1.0, std::ceil(percent * static_cast<double>(count_) / 100));
  std::uint64_t seen = 0;
  for (std::size_t bucket = 0; bucket < kBuckets; ++bucket) {
    seen += buckets_[bucket];
    if (static_cast<double>(seen) >= rank) {
      return std::min(max_, std::chrono::nanoseconds(lowest_in(bucket + 1) - 1));
    }
  }
  return max_;
}

std::string Histogram::to_string() const {
  constexpr double kBarColumns = 40;
  std::array<std::uint64_t, kBuckets / kSteps> rows{};
  for (std::size_t bucket = 0; bucket < kBuckets; ++bucket) {
    rows[bucket / kSteps] += buckets_[bucket];
  }
  const auto tallest = static_cast<double>(std::ranges::max(rows));
  std::string text;
  std::uint64_t shown = 0;
  for (std::size_t row = 0; shown < count_; ++row) {
    shown += rows[row];
    if (shown != 0) {
      const double columns = std::ceil(kBarColumns * static_cast<double>(rows[row]) / tallest);
      text += fmt::format("  {:>8} to {:>8} {:>12}{}{}\n", with_unit(lowest_in(row * kSteps)),
                          with_unit(lowest_in((row + 1) * kSteps)), rows[row],
                          rows[row] == 0 ? "" : "  ",
                          std::string(static_cast<std::size_t>(columns), '#'));
    }
  }
  return text;
}

std::uint64_t Statistics::total_dropped() const {
  return std::accumulate(drops.begin(), drops.end(), std::uint64_t{0});
}

}  // namespace ringlane::stream
