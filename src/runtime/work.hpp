// What a task or a graph's node does, with all that it needs kept alive.
#pragma once

#include <boost/container/small_vector.hpp>
#include <functional>
#include <variant>

#include "runtime/route.hpp"

namespace ringlane::detail {

class GraphImage;

/// A lane that running kernels submit to. Once open, it stays open, and is reused.
struct ChildLane {
  Block memory;  ///< An abi::ChildRing, in a slot of its own, and then its slots.
  u64 capacity = 0;

  [[nodiscard]] abi::ChildRing* ring() const { return memory.as<abi::ChildRing>(); }
  [[nodiscard]] Slot* slots() const { return memory.as<Slot>() + 1; }
  [[nodiscard]] protocol::Wait drained() const {
    return {&ring()->unfinished, 0, nullptr, nullptr, abi::Until::equal};
  }
};
using Children = std::vector<std::shared_ptr<ChildLane>>;

/// A marked use of a buffer, for dataflow.
struct Touch {
  Region region;
  bool writes;
};

/// Most kernels' take no allocation, which is much of what a graph's node costs.
struct BoundArguments {
  boost::container::small_vector<std::byte, 48> bytes;
  boost::container::small_vector<std::shared_ptr<const void>, 4> keeps;
  Children children;
  bool uses_signals = false;
};

struct KernelWork {
  /// With no arguments yet. Throws Error if the kernel cannot run like this.
  KernelWork(const KernelState& state, const Launch& wanted);

  std::shared_ptr<const KernelState> kernel;
  Launch launch;
  Route route;
  BoundArguments arguments;

  [[nodiscard]] std::span<const std::byte> argument_bytes() const {
    return {arguments.bytes.data(), arguments.bytes.size()};
  }
  /// `large` is where the arguments are, if they do not fit in the packet.
  void describe(Packet& packet, const void* large) const;
  [[nodiscard]] bool is_large() const { return arguments.bytes.size() > abi::kPayloadBytes; }
};

struct CopyWork {
  Region to;
  Region from;
};

struct FillWork {
  Region to;
  std::vector<std::byte> pattern;
};

struct HostWork {
  std::function<void()> function;
};

struct NativeWork {
  std::function<void(NativeStream)> enqueue;
};

/// Does nothing, on the executor, once these lanes have drained.
struct BarrierWork {
  Children children;
};

/// Does nothing, on the host, once all of its dependencies have ended, or any.
struct JoinWork {
  bool any = false;
};

/// Ends when something outside the engine says so.
struct GateWork {
  std::string awaited;
};

/// Lets a user's stream go on.
struct ReleaseWork {};

struct Work;
using WorkPtr = std::shared_ptr<const Work>;

struct GraphWork {
  std::shared_ptr<GraphImage> image;
  u64 run = 0;     ///< Counts the image's runs, from 1.
  Block prologue;  ///< If there is one, a strand that patches the image and then starts it.
  std::vector<std::pair<u32, WorkPtr>> changes;  ///< The nodes that it patches.
  std::optional<Await> until;
  bool repeats = false;
};

/// Await and Alter occur only in graphs, and the four before them only as tasks.
struct Work : std::variant<BarrierWork, KernelWork, CopyWork, FillWork, HostWork, NativeWork,
                           JoinWork, GateWork, ReleaseWork, GraphWork, Await, Alter> {
  using variant::variant;

  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(this);
  }
  template <class T>
  [[nodiscard]] T* as() {
    return std::get_if<T>(this);
  }

  /// Whether the executor performs it, or a Stream.
  [[nodiscard]] bool is_resident() const;
  [[nodiscard]] bool is_streamed() const;
  /// The lanes that must drain before it counts as done.
  [[nodiscard]] const Children& children() const;
  /// The kernel's name, or the kind of work.
  [[nodiscard]] const Name& name() const;
  /// Only for kernels, copies, fills and functions.
  [[nodiscard]] Work clone() const;
};

/// Each checks its arguments, and throws Error. A kernel's work is made in place, as moving it
/// costs a fifth as much again.
void set_kernel_work(Work& work, DeviceState& device, const Kernel& kernel, const Launch& launch,
                     Arguments arguments, std::vector<Touch>& touches);
Work copy_work(DeviceState& device, const Buffer& destination, const Buffer& source);
Work fill_work(DeviceState& device, const Buffer& destination, std::span<const std::byte> pattern);
Work native_work(DeviceState& device, std::function<void(NativeStream)> enqueue);

/// Throws Error (unsupported) unless the device has the capability. `deed` completes "it cannot".
void require(const DeviceState& device, bool Capabilities::* capability, std::string_view name,
             std::string_view deed);
void require_native_streams(const DeviceState& device);

/// Work, with what TaskOptions adds to it.
struct Submission {
  Work work;
  std::string label{};
  std::vector<Task> after{};
  std::vector<Task> behind{};  ///< These must end first, but may fail.
  std::vector<Await> waits{};
  Timeout wait_timeout = kForever;
  std::vector<Alter> updates{};
  std::vector<Touch> touches{};
};

inline constexpr std::size_t kMaxUpdates = 32;

/// Checks the options. The work is left for the caller to fill in.
Submission submission_of(const TaskOptions& options);

}  // namespace ringlane::detail
