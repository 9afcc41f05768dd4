// The seam between the runtime and a kind of device. docs/back-ends.md walks through it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ringlane/cuda/function.hpp>
#include <ringlane/device.hpp>
#include <span>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "compile/image.hpp"
#include "runtime/block_pool.hpp"
#include "runtime/stream.hpp"

namespace ringlane::detail {

struct SegmentPlan;
struct Work;

/// Stands for the size of what a bare pointer points to.
inline constexpr std::size_t kUnknownExtent = ~std::size_t{0};

/// Refuses at submission, by throwing Error, what a driver would refuse later.
class Validator {
 public:
  virtual ~Validator() = default;
  virtual void validate(const Launch& launch) const = 0;
  virtual void validate(std::span<const std::byte> arguments) const = 0;
};

struct LoadedKernel {
  KernelInfo info;
  const void* handle = nullptr;  ///< The back end's own.
  /// Only where Capabilities::shared_addresses is not set. The kernel's arguments are then followed
  /// by a size_t for each: the size of its Buffer, or kUnknownExtent.
  const Validator* validator = nullptr;
};

/// A loaded image. The runtime destroys it only after its tasks have ended, and before the Backend.
/// Destroying it never waits for running kernels.
class Module {
 public:
  virtual ~Module() = default;
  [[nodiscard]] virtual std::span<const LoadedKernel> kernels() const = 0;
  /// The device memory of the variable with this symbol, or an empty span.
  [[nodiscard]] virtual std::span<std::byte> variable(const std::string& symbol) const = 0;
  /// Whether the code was the application's, which has unloaded it.
  [[nodiscard]] virtual bool is_unloaded() const { return false; }
};

/// One open device. Every call is thread-safe and throws Error. None waits for running kernels but
/// those that load code, allocate() when memory has run out, and rarely map() and make_stream().
class Backend : public Allocator {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  [[nodiscard]] virtual std::uint32_t workers() const = 0;

  // Memory.

  struct Mapping {
    void* address;  ///< As kernels see it.
    Memory memory;
    std::shared_ptr<void> pin;  ///< Dropping it undoes whatever map() did.
  };
  /// Makes the user's memory, of the device or of the host, reachable by kernels.
  virtual Mapping map(void* pointer, std::size_t size_bytes) = 0;
  /// Only for whole pages of memory that the host cannot reach. Returns the descriptor.
  virtual int export_dma_buf(void* /*address*/, std::size_t /*size_bytes*/) { return -1; }

  // These two only where Capabilities::bus_memory is set. The size is not 0.
  struct BusMapping {
    Mapping mapping;
    std::uint64_t address;
    std::uint64_t marker_address;
    std::uint64_t* marker;  ///< A word of the host that follows it, for as long as the pin lives.
  };
  virtual BusMapping allocate_on_bus(std::size_t /*size_bytes*/) { return {}; }
  virtual Mapping map_on_bus(std::uint64_t /*address*/, std::size_t /*size_bytes*/) { return {}; }

  /// These block until done. They take any host memory and this device's, and with
  /// Capabilities::shared_addresses that of the back end's other devices.
  virtual void copy(void* to, const void* from, std::size_t size_bytes) = 0;
  virtual void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) = 0;

  // Kernels.

  virtual std::unique_ptr<Module> load(const Image& image) = 0;
  /// A module of one kernel, which the application's own compiler built. Null if the device runs no
  /// such code.
  virtual std::unique_ptr<Module> adopt(const GlobalFunction& /*function*/) { return nullptr; }

  /// Whether the task is expected to end within microseconds, so that others lose little by queuing
  /// behind it. A kernel that may wait for another never is.
  [[nodiscard]] virtual bool is_brief(const LoadedKernel& kernel, const Launch& launch) const = 0;
  /// Whether the kernel may wait for another, or for the host.
  [[nodiscard]] virtual bool may_wait(const LoadedKernel& /*kernel*/) const { return false; }
  /// For a launch that is cooperative or asks for Path::resident: gets ready for it, and returns
  /// why it is impossible if it is.
  virtual std::optional<std::string> prepare(const LoadedKernel& kernel, const Launch& launch) = 0;
  /// Whether a stream can take this kernel with an Indirection. Once true, it stays possible.
  virtual bool can_run_indirect(const LoadedKernel& /*kernel*/, const Launch& /*launch*/) {
    return false;
  }
  /// Only where Capabilities::device_side_enqueue is set, and once prepare() has agreed to
  /// Path::resident.
  virtual abi::KernelPort child_port(const LoadedKernel& /*kernel*/) { return {}; }
  /// For users. It may hold the times that decided.
  [[nodiscard]] virtual std::string explain(const LoadedKernel& kernel, Reason reason) const = 0;

  // Streams and graphs.

  /// `observer` owns the stream.
  virtual std::unique_ptr<Stream> make_stream(const StreamOptions& options,
                                              StreamObserver& observer) = 0;
  /// Over how many streams an unordered queue spreads the tasks that are not brief.
  [[nodiscard]] virtual std::size_t concurrent_streams() const = 0;

  /// Whether a graph's node can be part of a segment.
  [[nodiscard]] virtual bool fits_in_segment(const Work& work) const = 0;
  /// Null if the nodes are best added to a stream one by one.
  virtual std::unique_ptr<Segment> compile(const SegmentPlan& plan) = 0;

  // The user's own streams; only where Capabilities::native_streams is set.

  /// Whether the application's calls are seen, so that queues can order with its default stream.
  [[nodiscard]] virtual bool has_default_stream() const { return false; }
  /// An empty stream. While it is held, so is the default stream.
  virtual NativeStream blocking_stream() { return nullptr; }
  /// An event that happens when the work now in the stream has ended.
  virtual std::shared_ptr<void> record(NativeStream /*stream*/) { return nullptr; }
  virtual void hold(NativeStream /*stream*/, const std::shared_ptr<void>& /*event*/) {}
  /// Holds the stream until the function that it returns is called, which needs no driver.
  virtual std::function<void()> hold(NativeStream /*stream*/) { return {}; }

  // The device as a whole.

  /// Changes a signal whose word is in device memory, as a kernel would, and blocks until done.
  virtual void update_signal(const abi::SignalPort* /*port*/, abi::Request /*request*/,
                             std::uint64_t /*value*/) {}

  /// Whether the executor has stopped for want of work.
  [[nodiscard]] virtual bool parked() const = 0;
  /// Changes while the device does anything but poll, if it can tell.
  [[nodiscard]] virtual std::uint64_t progress() const { return 0; }
  /// Why the device is lost, if it is. Asks the driver, so it takes about a microsecond.
  [[nodiscard]] virtual std::optional<std::string> fault() = 0;
  /// The tightest of several tries.
  virtual ClockSample sample_clock() = 0;
  /// Ends the back end's threads, once every stream has retired.
  virtual void stop() {}
};

/// One kind of device.
struct BackendFactory {
  const char* name;
  /// Throws Error, with the reason, if there are none.
  std::vector<DeviceInfo> (*list)();
  std::unique_ptr<Backend> (*open)(const DeviceInfo& info, const DeviceOptions& options);
};

/// The back ends of this build, best first.
std::span<const BackendFactory> backend_factories();

}  // namespace ringlane::detail
