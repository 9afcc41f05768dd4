// What a task or a graph's node does, with all that it needs kept alive.
#pragma once

#include <boost/container/small_vector.hpp>
#include <functional>
#include <optional>
#include <variant>

#include "runtime/resources.hpp"
#include "runtime/signal_state.hpp"

namespace ringlane::detail {

class Executable;

/// A ring in device memory that running kernels submit to. A queue has one.
class ChildRing : public Resource {
 public:
  ChildRing(std::shared_ptr<DeviceState> owner, u64 capacity);
  [[nodiscard]] abi::ChildRing* ring() const { return memory_.as<abi::ChildRing>(); }

 private:
  Block memory_;
};

/// A use of a buffer that is marked for dataflow.
struct BufferAccess {
  Region region;
  bool writes;
};

/// A kernel's arguments. Most take no allocation, which is much of what a graph's node costs.
struct BoundArguments {
  /// What only some kernels are given.
  struct Extras {
    std::vector<std::shared_ptr<SignalState>> signals;
    std::vector<abi::ChildRing*> children;
    std::vector<std::pair<Region, u32>> indirect;  ///< With their offsets among the bytes.
  };

  boost::container::small_vector<std::byte, 48> bytes;
  boost::container::small_vector<std::shared_ptr<const Resource>, 3> resources;
  std::shared_ptr<Extras> extras;

  Extras& add_extras() { return *(extras = extras ? extras : std::make_shared<Extras>()); }
};

struct KernelWork {
  struct Predicate {
    Region word;
    abi::Until until;
    u64 value;
  };

  std::shared_ptr<const KernelState> kernel;
  Launch launch;
  BoundArguments arguments;
  std::shared_ptr<const Predicate> predicate;

  [[nodiscard]] KernelCall call() const;
  /// Whether it reads a predicate or an argument from memory as it starts.
  [[nodiscard]] bool is_indirect() const {
    return predicate || (arguments.extras && !arguments.extras->indirect.empty());
  }
  [[nodiscard]] bool has_children() const {
    return arguments.extras && !arguments.extras->children.empty();
  }
};

struct BarrierWork {};

struct CopyWork {
  Region to;
  Region from;
};

struct FillWork {
  Region to;
  std::vector<std::byte> pattern;
};

struct HostWork {
  std::shared_ptr<std::function<void()>> function;
  std::vector<std::shared_ptr<const Resource>> resources{};
};

struct NativeWork {
  std::shared_ptr<std::function<void(NativeStream)>> enqueue;
};

/// Waits for an event of the user's stream.
struct FollowWork {
  std::shared_ptr<void> event;
};

/// Runs on whichever thread finds its dependencies over. It must not block.
struct ContinuationWork {
  std::function<void(Wakeups&)> function;
};

/// Ends when QueueState::finish is called.
struct ExternalWork {};

struct Work;
using WorkPtr = std::shared_ptr<const Work>;
/// Kernel nodes that have new arguments or extents, by their numbers.
using NodeChanges = std::vector<std::pair<u32, WorkPtr>>;

/// Rounds of one part of a graph, as one command.
struct SegmentRun {
  NodeChanges changes{};
  u64 rounds = 1;
  std::optional<SignalWait> until{};  ///< Tested after each round.
  bool repeats = false;               ///< More rounds may follow, once the host has seen these end.
};

struct SegmentWork {
  std::shared_ptr<Executable> executable;
  u32 unit;
  SegmentRun run;
};

/// A run of a graph that takes the host to go from one part or round to the next.
struct GraphWork : SegmentWork {};

/// SignalWait and SignalUpdate occur only as a graph's nodes.
struct Work
    : std::variant<BarrierWork, KernelWork, CopyWork, FillWork, NativeWork, FollowWork, SegmentWork,
                   HostWork, GraphWork, ContinuationWork, ExternalWork, SignalWait, SignalUpdate> {
  using variant::variant;

  template <class T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(this);
  }
  template <class T>
  [[nodiscard]] T* as() {
    return std::get_if<T>(this);
  }

  /// Whether it is a stream's commands. These come first in the list above.
  [[nodiscard]] bool is_command() const;
  /// Whether it holds a function, whose destructor may run any code.
  [[nodiscard]] bool has_function() const {
    return as<HostWork>() != nullptr || as<NativeWork>() != nullptr ||
           as<ContinuationWork>() != nullptr;
  }
  /// The kernel's name, or the kind of work.
  [[nodiscard]] const Name& name() const;
  /// As in Backend::is_brief.
  [[nodiscard]] bool is_brief(const Backend& backend) const;
  /// Calls `visit` with each resource that it uses, perhaps more than once.
  void for_each_resource(const std::function<void(const Resource&)>& visit) const;
  /// The same for the signals that it may change.
  void for_each_signal(const std::function<void(SignalState&)>& visit) const;
};

/// Adds the work's commands to the stream, whose lock the caller holds. An indirect kernel must be
/// one that the back end can run so. Returns the path for a trace.
Path enqueue(const Work& work, Stream& stream, bool ordered = true);

/// Each checks its arguments, and throws Error. A kernel's work is made in place, as moving it
/// costs a fifth as much again.
void set_kernel_work(Work& work, DeviceState& device, const Kernel& kernel, const Launch& launch,
                     Arguments arguments, std::vector<BufferAccess>& accesses);
Work copy_work(DeviceState& device, const Buffer& destination, const Buffer& source);
Work fill_work(DeviceState& device, const Buffer& destination, std::span<const std::byte> pattern);
Work host_work(std::function<void()> function,
               std::vector<std::shared_ptr<const Resource>> resources = {});
Work native_work(DeviceState& device, std::function<void(NativeStream)> enqueue);

/// Reads what an indirect kernel would read, and so makes it a plain kernel or a barrier. Blocks.
void resolve_on_host(Work& work);

/// Throws Error (unsupported) unless the device has the capability. `deed` completes "it cannot".
void require(const DeviceState& device, bool Capabilities::* capability, std::string_view name,
             std::string_view deed);
void require_native_streams(const DeviceState& device);

struct Dependency {
  enum class Failing : u8 {
    passed_on,
    until_reported,  ///< Dataflow: the next writer of a buffer is how a program recovers.
    ignored,
  };

  Timepoint point;
  Failing failing = Failing::passed_on;
};

/// Work, with what TaskOptions adds to it.
struct Submission {
  Work work;
  std::string label{};
  boost::container::small_vector<Dependency, 2> after{};
  std::vector<SignalWait> waits{};
  Timeout wait_timeout = kForever;
  std::vector<SignalUpdate> updates{};
  std::vector<BufferAccess> accesses{};
};

inline constexpr std::size_t kMaxUpdates = 32;

/// Checks the options, and adds them to a submission that has its work.
void apply_options(Submission& submission, const TaskOptions& options);

}  // namespace ringlane::detail
