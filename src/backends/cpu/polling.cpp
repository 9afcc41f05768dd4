#include "backends/cpu/polling.hpp"

#include <utility>

namespace ringlane::cpu {
namespace {

/// About 20 us of atomic operations, which is longer than any brief kernel takes.
constexpr std::uint32_t kSamplesPerPeriod = 16;

/// A thread yields after this many samples of any kind, in case it waits without repeating itself.
constexpr std::uint32_t kSamplesPerTurn = 64;

/// A loop that takes longer than this for each access does other work between them, such as one
/// that checks a flag to see whether it should stop.
constexpr std::int64_t kSlowestPollNs = 1'000;

}  // namespace

std::int64_t thread_time_ns(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

PollDetector::Finding PollDetector::sample(cpu_abi::Access access, const void* address,
                                           std::uint64_t value, std::uint32_t thread) {
  const bool is_fence = access == cpu_abi::Access::fence;
  const bool is_repeat = access == cpu_abi::Access::read && record({address, value});
  period_.fences += is_fence ? 1 : 0;
  period_.repeats += is_repeat ? 1 : 0;
  if (++period_.samples == kSamplesPerPeriod) {
    if (observer_ != nullptr) {
      observer_->report(judge());
    }
    period_ = {};
  }

  // A thread that makes few accesses never gives two samples, so its block needs no fibers.
  samples_of_thread_ = std::exchange(thread_, thread) == thread ? samples_of_thread_ + 1 : 1;
  const bool yields = samples_of_thread_ >= (is_repeat || is_fence ? 2 : kSamplesPerTurn);
  if (yields) {
    samples_of_thread_ = 0;
  }
  return {is_repeat || is_fence, {next_gap(), yields}};
}

void PollDetector::note_sleep() {
  period_.has_slept = true;
  if (observer_ != nullptr) {
    observer_->report_sleep();
  }
}

bool PollDetector::record(const Read& read) {
  // Fibonacci hashing, which spreads the elements of an array evenly.
  constexpr std::uint64_t kGoldenRatio = 0x9E37'79B9'7F4A'7C15;
  const std::uint64_t hash = reinterpret_cast<std::uintptr_t>(read.address) * kGoldenRatio;
  const Read last = std::exchange(last_reads_[hash >> (64 - kTableBits)], read);
  return last.address == read.address && last.value == read.value;
}

Conduct PollDetector::judge() {
  const std::int64_t start_ns = std::exchange(polled_until_ns_, kUnknownNs);
  const std::uint32_t idle = period_.repeats + period_.fences;
  if (idle < kSamplesPerPeriod / 4) {
    return Conduct::works;
  }
  if (idle < kSamplesPerPeriod || period_.repeats == 0) {
    return Conduct::may_poll;
  }
  polled_until_ns_ = thread_time_ns();
  constexpr std::int64_t kSlowestPeriodNs = kSlowestPollNs * kAccessesPerSample * kSamplesPerPeriod;
  const bool is_quick = start_ns != kUnknownNs && polled_until_ns_ - start_ns < kSlowestPeriodNs;
  return is_quick || period_.has_slept ? Conduct::polls : Conduct::may_poll;
}

/// The gaps vary, or the samples of a loop could all fall on the same one of its accesses.
std::uint32_t PollDetector::next_gap() {
  random_ = (random_ * 1'664'525) + 1'013'904'223;  // A linear congruential generator.
  return (kAccessesPerSample / 2) + ((random_ >> 16U) % kAccessesPerSample);
}

}  // namespace ringlane::cpu
