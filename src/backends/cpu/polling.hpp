// Finds out at run time whether a block polls. A block keeps its system thread, and its threads run
// one at a time, so a thread that polls must let the others run, and its block may need more
// workers for the blocks that it waits for.
//
// Kernels report a sample of their atomic operations, volatile accesses and fences. A sample is a
// repeat if it leaves memory as it is, and finds the value that the last sample of its address did.
#pragma once

#include <array>
#include <cstdint>
#include <ctime>

#include "base/wait.hpp"
#include "compile/host/include/ringlane_cpu/abi.hpp"

namespace ringlane::cpu {

/// What a block did over its last few thousand accesses.
enum class Conduct : std::uint8_t {
  works,     ///< Few were repeats.
  may_poll,  ///< Many were, but it did other things too.
  polls,     ///< It did nothing else, or it has reread one word for many seconds.
};

/// Called on the system thread that runs the block.
class ConductObserver {
 public:
  virtual void report(Conduct conduct) = 0;
  /// A thread of the block is about to sleep.
  virtual void report_sleep() = 0;

 protected:
  ~ConductObserver() = default;
};

/// The processor time that a thread has used, by default the calling one.
std::int64_t thread_time_ns(clockid_t clock = CLOCK_THREAD_CPUTIME_ID);

/// One for each system thread.
class PollDetector {
 public:
  /// Tests have their own.
  struct Clocks {
    std::int64_t (*wall_ns)() = detail::now_ns;
    std::int64_t (*thread_ns)() = [] { return thread_time_ns(); };
  };

  struct Sample {
    cpu_abi::Access access;
    const void* address;
    std::uint64_t value;
    std::uint32_t thread;
    std::uint32_t switches;  ///< Between fibers, so far. It may wrap.
  };

  struct Finding {
    std::uint32_t accesses;  ///< That the sample stands for.
    bool is_repeat;          ///< Or a fence, which may stand for a plain load.
    cpu_abi::Advice advice;
  };

  PollDetector() = default;
  explicit PollDetector(Clocks clocks) : clocks_(clocks) {}

  /// Blocks start to run. `observer` may be null.
  void start(ConductObserver* observer) {
    observer_ = observer;
    period_ = {};
    last_period_ = {};
    watched_ = {};
    turn_ = {};
    mean_gap_ = kLongestMeanGap;
  }

  Finding sample(const Sample& sample);
  [[nodiscard]] bool is_yield_due(std::uint32_t thread) const {
    return turn_.is_over && turn_.thread == thread;
  }
  /// The block's other threads get to run.
  void end_turn() { turn_ = {}; }
  void note_sleep();

 private:
  static constexpr std::int64_t kUnknownNs = -1;
  /// On average, one access in so many is sampled. More are in a block that makes them slowly.
  static constexpr std::uint32_t kLongestMeanGap = 256;
  /// Enough for a block that polls a word for each of the most blocks that can run at once.
  static constexpr unsigned kTableBits = 12;

  struct Read {
    const void* address;
    std::uint64_t value;
  };

  /// The samples since the last report.
  struct Period {
    std::uint32_t samples = 0;
    std::uint32_t accesses = 0;
    std::uint32_t repeats = 0;
    std::uint32_t fences = 0;
    bool has_slept = false;
  };

  /// Where the last period ended.
  struct PeriodEnd {
    std::int64_t wall_ns = kUnknownNs;
    std::int64_t thread_ns = kUnknownNs;  ///< Known only if the period had nothing but repeats.
    std::uint32_t switches = 0;
  };

  /// One of the words that the block rereads. The times are the ends of periods that did so.
  struct Watched {
    Read read{};
    bool was_reread = false;  ///< In this period.
    std::int64_t first_ns = kUnknownNs;
    std::int64_t last_ns = kUnknownNs;
  };

  /// What a thread has done since the others last ran.
  struct Turn {
    std::uint32_t thread = 0;
    std::uint32_t accesses = 0;
    bool is_over = false;
  };

  /// Returns whether it is a repeat.
  bool record(const Read& read);
  cpu_abi::Yield advise(std::uint32_t thread, std::uint32_t accesses, bool is_repeat);
  void end_period(std::uint32_t switches);
  Conduct judge(PeriodEnd& end) const;
  bool has_long_reread(std::int64_t now_ns);
  std::uint32_t next_gap();

  Clocks clocks_;
  ConductObserver* observer_ = nullptr;
  Period period_;
  PeriodEnd last_period_;
  Watched watched_;
  Turn turn_;
  std::uint32_t mean_gap_ = kLongestMeanGap;
  std::uint32_t random_ = 0;
  std::array<Read, 1U << kTableBits> last_reads_{};  ///< By a hash of the address.
};

}  // namespace ringlane::cpu
