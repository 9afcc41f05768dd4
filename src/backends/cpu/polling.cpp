#include "backends/cpu/polling.hpp"

#include <algorithm>
#include <utility>

namespace ringlane::cpu {
namespace {

/// About 20 us of atomic operations, which is longer than any brief kernel takes.
constexpr std::uint32_t kSamplesPerPeriod = 16;

/// A period that takes longer makes the next have fewer accesses. A block must report well within
/// the time after which the workers take it to have stopped polling.
constexpr std::int64_t kLongestPeriodNs = 2'000'000;

/// How many accesses a thread makes before it yields: if the last was a repeat, and in any case,
/// since it may wait without repeating itself.
struct TurnLength {
  std::uint32_t after_repeat;
  std::uint32_t at_most;
};
/// Both are more than one sample stands for, so a block of short threads needs no fibers.
constexpr TurnLength kUntilLoopHead{512, 2048};
/// For loops that have no mark. The thread may hold a lock here, and then every other thread spins
/// for a whole turn, so this must be rare.
constexpr TurnLength kUntilAnyAccess{1U << 14U, 1U << 20U};

/// A loop that takes longer than this for each access does other work between them, such as one
/// that checks a flag to see whether it should stop.
constexpr std::int64_t kSlowestPollNs = 1'000;
/// It may also take this long for each thread that passes a barrier or a collective.
constexpr std::int64_t kSlowestSwitchNs = 200;

/// A block that rereads an unchanged word for this long waits for it, whatever else it does.
constexpr std::int64_t kLongRereadNs = 10'000'000'000;
/// That time starts again after a pause of this length.
constexpr std::int64_t kRereadPauseNs = 1'000'000'000;

}  // namespace

std::int64_t thread_time_ns(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

PollDetector::Finding PollDetector::sample(const Sample& sample) {
  const bool is_fence = sample.access == cpu_abi::Access::fence;
  const bool is_repeat =
      sample.access == cpu_abi::Access::read && record({sample.address, sample.value});
  const std::uint32_t accesses = mean_gap_;
  period_.accesses += accesses;
  period_.fences += is_fence ? 1 : 0;
  period_.repeats += is_repeat ? 1 : 0;
  if (++period_.samples == kSamplesPerPeriod) {
    end_period(sample.switches);
  }
  return {
      accesses, is_repeat || is_fence, {next_gap(), advise(sample.thread, accesses, is_repeat)}};
}

cpu_abi::Yield PollDetector::advise(std::uint32_t thread, std::uint32_t accesses, bool is_repeat) {
  if (turn_.thread != thread) {
    turn_ = {.thread = thread};
  }
  turn_.accesses += accesses;
  const auto has_had = [&](TurnLength length) {
    return turn_.accesses >= (is_repeat ? length.after_repeat : length.at_most);
  };
  if (has_had(kUntilAnyAccess)) {
    return cpu_abi::Yield::now;
  }
  turn_.is_over |= has_had(kUntilLoopHead);
  return turn_.is_over ? cpu_abi::Yield::at_loop_head : cpu_abi::Yield::no;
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
  const bool is_repeat = last.address == read.address && last.value == read.value;
  if (read.address == watched_.read.address && read.value != watched_.read.value) {
    watched_ = {};
  }
  if (is_repeat && watched_.read.address == nullptr) {
    watched_.read = read;
  }
  watched_.was_reread |= read.address == watched_.read.address;
  return is_repeat;
}

void PollDetector::end_period(std::uint32_t switches) {
  PeriodEnd end{.wall_ns = clocks_.wall_ns(), .switches = switches};
  const Conduct conduct = judge(end);
  const bool waits = has_long_reread(end.wall_ns);
  if (observer_ != nullptr) {
    observer_->report(waits ? Conduct::polls : conduct);
  }
  if (last_period_.wall_ns != kUnknownNs) {
    const std::int64_t took_ns = std::max<std::int64_t>(end.wall_ns - last_period_.wall_ns, 1);
    mean_gap_ = static_cast<std::uint32_t>(
        std::clamp<std::int64_t>(mean_gap_ * kLongestPeriodNs / took_ns, 1, kLongestMeanGap));
  }
  last_period_ = end;
  period_ = {};
}

Conduct PollDetector::judge(PeriodEnd& end) const {
  const std::uint32_t idle = period_.repeats + period_.fences;
  if (idle < kSamplesPerPeriod / 4) {
    return Conduct::works;
  }
  if (idle < kSamplesPerPeriod || period_.repeats == 0) {
    return Conduct::may_poll;
  }
  end.thread_ns = clocks_.thread_ns();
  const std::int64_t slowest_ns = (period_.accesses * kSlowestPollNs) +
                                  ((end.switches - last_period_.switches) * kSlowestSwitchNs);
  const bool is_quick =
      last_period_.thread_ns != kUnknownNs && end.thread_ns - last_period_.thread_ns < slowest_ns;
  return is_quick || period_.has_slept ? Conduct::polls : Conduct::may_poll;
}

bool PollDetector::has_long_reread(std::int64_t now_ns) {
  if (std::exchange(watched_.was_reread, false)) {
    watched_.first_ns = watched_.first_ns == kUnknownNs ? now_ns : watched_.first_ns;
    watched_.last_ns = now_ns;
  } else if (now_ns - watched_.last_ns > kRereadPauseNs) {
    watched_ = {};
  }
  return watched_.last_ns - watched_.first_ns >= kLongRereadNs;
}

/// The gaps vary, or the samples of a loop could all fall on the same one of its accesses.
std::uint32_t PollDetector::next_gap() {
  random_ = (random_ * 1'664'525) + 1'013'904'223;  // A linear congruential generator.
  return (mean_gap_ / 2) + ((random_ >> 16U) % mean_gap_);
}

}  // namespace ringlane::cpu
