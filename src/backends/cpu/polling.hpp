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

#include "compile/host/include/ringlane_cpu/abi.hpp"

namespace ringlane::cpu {

/// What a block did over its last few thousand accesses.
enum class Conduct : std::uint8_t {
  works,     ///< Few were repeats.
  may_poll,  ///< Many were, but it did other things too.
  polls,     ///< It did nothing else.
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
  /// On average, one access in so many is sampled.
  static constexpr std::uint32_t kAccessesPerSample = 256;

  struct Finding {
    bool is_repeat;  ///< Or a fence, which may stand for a plain load.
    cpu_abi::Advice advice;
  };

  /// Blocks start to run. `observer` may be null.
  void start(ConductObserver* observer) {
    observer_ = observer;
    period_ = {};
    polled_until_ns_ = kUnknownNs;
    samples_of_thread_ = 0;
  }

  Finding sample(cpu_abi::Access access, const void* address, std::uint64_t value,
                 std::uint32_t thread);
  void note_sleep();

 private:
  static constexpr std::int64_t kUnknownNs = -1;
  /// Enough for a block that polls a word for each of the most blocks that can run at once.
  static constexpr unsigned kTableBits = 12;

  struct Read {
    const void* address;
    std::uint64_t value;
  };

  /// The samples since the last report.
  struct Period {
    std::uint32_t samples = 0;
    std::uint32_t repeats = 0;
    std::uint32_t fences = 0;
    bool has_slept = false;
  };

  /// Returns whether it is a repeat.
  bool record(const Read& read);
  Conduct judge();
  std::uint32_t next_gap();

  ConductObserver* observer_ = nullptr;
  Period period_;
  std::int64_t polled_until_ns_ = kUnknownNs;  ///< If the last period had only repeats, its end.
  std::uint32_t thread_ = 0;                   ///< That gave the last sample.
  std::uint32_t samples_of_thread_ = 0;        ///< In a row, since it last yielded.
  std::uint32_t random_ = 0;
  std::array<Read, 1U << kTableBits> last_reads_{};  ///< By a hash of the address.
};

}  // namespace ringlane::cpu
