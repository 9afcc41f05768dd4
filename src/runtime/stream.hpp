// A back end's stream: commands that run in order, and a word that counts those that have ended.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <ringlane/device/abi.hpp>
#include <ringlane/queue.hpp>
#include <span>
#include <vector>

#include "base/integers.hpp"
#include "base/wait.hpp"
#include "executor/indirection.hpp"

namespace ringlane::detail {

struct LoadedKernel;
class Segment;
struct SegmentRun;

/// Why a kernel took its path. The first two are resident.
enum class Reason : u8 {
  faster_resident,
  forced_resident,
  forced_launch,
  not_adaptable,
  cooperative,
  large_block,
  may_wait,
  not_adapted_yet,
  runs_long,
  faster_launched,
  short_stretch,
};
inline constexpr std::size_t kReasons = 11;

constexpr Path path_of(Reason reason) {
  return reason <= Reason::forced_resident ? Path::resident : Path::launch;
}

using executor::Indirection;

struct KernelCall {
  const LoadedKernel& kernel;
  const Launch& launch;
  std::span<const std::byte> arguments;  ///< Laid out as KernelInfo::parameters says.
  /// If false, the kernel may overlap the commands before it.
  bool ordered = true;
  /// Where the kernel submits tasks. The command ends once these rings have drained.
  std::span<abi::ChildRing* const> children{};
  /// Only if Backend::can_run_indirect.
  const Indirection* indirection = nullptr;
};

/// A copy between any host memory and the device's own.
struct HostCopy {
  void* to;
  const void* from;
  std::size_t size_bytes;
  bool is_upload;
};

/// When a command started and ended, on the device's clock.
struct CommandTimes {
  u64 value;
  u64 started_ns;
  u64 ended_ns;
};

struct StreamOptions {
  Priority priority = Priority::normal;
  bool timed = false;
  bool keep_warm = false;
  /// Whether it orders with CUDA's legacy default stream. Only if Backend::has_default_stream.
  bool blocking = false;

  friend bool operator==(const StreamOptions&, const StreamOptions&) = default;
};

/// What a stream whose commands run on host threads calls, from those threads.
class StreamObserver {
 public:
  /// The command is about to start. Returns false if it is to be skipped.
  virtual bool begin(u64 value) = 0;
  /// The command has failed. Call this before its end is published.
  virtual void fail(u64 value, const std::exception_ptr& error) = 0;
  /// The word has grown, by a sequential store.
  virtual void advance(u64 value) = 0;
  /// Keeps this and the stream alive.
  virtual std::shared_ptr<void> share() = 0;

 protected:
  ~StreamObserver() = default;
};

/// Everything in a stream runs without further calls, unless a user's kernel waits for something.
/// What needs the host first is held by the runtime instead.
///
/// The functions that add a command need `mutex`, copy their arguments, and return before the
/// command has run. They may wait for room. Each makes tail() the value at which it has ended.
/// Addresses are as kernels see them. Any thread may call the others.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual Reason launch(const KernelCall& call) = 0;
  virtual void copy(void* to, const void* from, std::size_t size_bytes) = 0;
  /// The pattern's size divides `size_bytes`. `to` may have any alignment.
  virtual void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) = 0;
  /// Does nothing, once the commands before it have ended.
  virtual void barrier() = 0;
  /// For a segment that Backend::compile gave.
  virtual Reason run(Segment& /*segment*/, const SegmentRun& /*run*/) { return {}; }

  // These only where Capabilities::native_streams is set.

  /// Changes a signal as a kernel would. `port` is in device memory.
  virtual void update(const abi::SignalPort* /*port*/, abi::Request /*request*/, u64 /*value*/) {}
  virtual void native(const std::function<void(NativeStream)>& /*enqueue*/) {}
  /// Waits for an event from Backend::record or Stream::record.
  virtual void follow(const std::shared_ptr<void>& /*event*/) {}
  /// For a blocking stream: adds a command that waits for the default stream, unless that has been
  /// given nothing since last time. Returns whether it did.
  virtual bool follow_default_stream() { return false; }
  /// An event that happens when `value` is reached. Takes `mutex` itself.
  virtual std::shared_ptr<void> record(u64 /*value*/) { return nullptr; }
  /// Makes a small blocking copy as a command of this stream, if that is quicker than
  /// Backend::copy and tail() is still `after`. Takes `mutex` itself. Returns whether it did.
  virtual bool try_copy_now(const HostCopy& /*copy*/, u64 /*after*/) { return false; }

  /// The word is written only when there is need. This makes sure that it reaches `value`; whoever
  /// waits calls it about once a microsecond. Returns whether only polling moves the word.
  virtual bool poll(u64 /*value*/) { return false; }

  /// With StreamOptions::timed, appends the times of the commands that have ended since last time.
  virtual void take_times(std::vector<CommandTimes>& times) = 0;

  /// No command will be added, and all have ended. Frees all but the word. Needs `mutex`, and
  /// may release it for a moment.
  virtual void retire() = 0;

  /// Someone may come to wait for the present tail, so long commands must not hide its end. Needs
  /// `mutex`.
  void observe() { observed_ = tail(); }

  /// Whether a kernel that has not ended may be waiting for something.
  [[nodiscard]] bool may_be_waiting() const { return completed() < last_waiter_.load(); }

  [[nodiscard]] u64 tail() const { return tail_.load(std::memory_order_acquire); }
  /// In host memory. Every command up to its value has ended, and has released at system scope.
  [[nodiscard]] const u64* word() const { return word_; }
  [[nodiscard]] u64 completed() const { return abi::load<Order::acquire>(word_); }

  alignas(64) SpinLock mutex;  ///< Apart from what waiters read.

 protected:
  alignas(64) std::atomic<u64> tail_{0};  // Written under `mutex`.
  std::atomic<u64> last_waiter_{0};       // Likewise: the last command that may wait.
  u64 observed_ = 0;
  u64* word_ = nullptr;
};

}  // namespace ringlane::detail
