// The seam between the core and a kind of device. docs/back-ends.md walks through it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <ringlane/cuda/registry.hpp>
#include <ringlane/device.hpp>
#include <span>
#include <string>
#include <vector>

#include "compile/image.hpp"

namespace ringlane::protocol {
struct State;
}

namespace ringlane::detail {

/// How the resident executor calls a kernel.
struct ResidentEntry {
  std::uint16_t entry = 0;
  /// For blocks that are no multiple of 32. If it differs from `entry`, it wants the idle lanes
  /// too.
  std::uint16_t ragged_entry = 0;
  std::uint32_t shared_bytes = 0;  ///< What comes before the dynamic shared memory.
};

/// Stands for the size of what a bare pointer points to.
inline constexpr std::size_t kUnknownExtent = ~std::size_t{0};

/// Refuses at submission, by throwing Error, what a driver would refuse later.
class Vetter {
 public:
  virtual ~Vetter() = default;
  virtual void vet(const Launch& launch) const = 0;
  virtual void vet(std::span<const std::byte> arguments) const = 0;
};

struct LoadedKernel {
  KernelInfo info;
  const void* handle = nullptr;           ///< The back end's own, for Stream::launch.
  std::optional<ResidentEntry> resident;  ///< If absent, info.reason says why.
  /// Only where Capabilities::shared_addresses is not set. The kernel's arguments are then followed
  /// by a size_t for each: the size of its Buffer, or kUnknownExtent.
  const Vetter* vetter = nullptr;
};

/// A loaded image. The core destroys it only after its tasks have ended, and before the Backend.
/// Destroying it never waits for running kernels.
class Module {
 public:
  virtual ~Module() = default;
  [[nodiscard]] virtual std::span<const LoadedKernel> kernels() const = 0;
  /// The device memory of the variable with this symbol, or an empty span.
  [[nodiscard]] virtual std::span<std::byte> variable(const std::string& symbol) const = 0;
};

struct Adopted {
  std::unique_ptr<Module> module;  ///< Of one kernel, which is not resident.
  bool adaptable = false;          ///< If not, the kernel's reason is final.
  /// Becomes true when the application unloads the function. Null if there is no telling.
  std::shared_ptr<const std::atomic<bool>> unloaded;
};

/// Takes in kernels that the application's own compiler built. Both calls may wait for running
/// kernels, and throw Error.
class Adopter {
 public:
  virtual ~Adopter() = default;
  virtual Adopted adopt(const GlobalFunction& function) = 0;
  /// For each adaptable module, one whose kernel is resident or says why not. One thread of the
  /// core's own calls it.
  virtual std::vector<std::unique_ptr<Module>> adapt(std::span<const Module* const> adopted) = 0;
};

/// The launch path: operations that run in order, and return before they have. One thread at a time
/// calls it. Addresses are as kernels see them. The core destroys it only when idle.
class Stream {
 public:
  virtual ~Stream() = default;
  /// `arguments` is laid out as kernel.info.parameters says, and is copied. `task` is what the
  /// back end passes to Supervisor::launch_failed.
  virtual void launch(const LoadedKernel& kernel, const Launch& launch,
                      std::span<const std::byte> arguments, void* task) = 0;
  virtual void copy(void* to, const void* from, std::size_t size_bytes) = 0;
  /// The pattern's size divides size_bytes. `to` may have any alignment.
  virtual void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) = 0;
  /// Writes a word of pinned host memory, releasing all earlier operations at system scope.
  virtual void store(std::uint64_t* word, std::uint64_t value) = 0;
  /// Writes the device's clock to a word of pinned host memory.
  virtual void store_time(std::uint64_t* word) = 0;
  [[nodiscard]] virtual NativeStream native() const { return nullptr; }
};

/// What a back end whose kernels run on host threads may call, from those threads.
class Supervisor {
 public:
  virtual ~Supervisor() = default;
  /// The kernel in this slot trapped. Call it before the slot's completion is published.
  virtual void packet_failed(const void* slots, std::uint64_t position, std::uint16_t entry,
                             std::string cause) = 0;
  /// A launched kernel trapped. Call it before the stream's next operation.
  virtual void launch_failed(void* task, std::string cause) = 0;
  /// A stream has stored a word.
  virtual void stream_advanced() = 0;
  /// Runs a graph's host node on this thread, and returns whether it succeeded.
  virtual bool call(std::uint64_t node) = 0;
};

/// The size of the resident executor, from which the core decides what to run there.
struct ExecutorShape {
  std::uint32_t workers = 0;
  /// How many warps and blocks a worker runs side by side. 0 warps: a worker is a host thread,
  /// which takes one block at a time, and every grid runs resident.
  std::uint32_t warps = 0;
  std::uint32_t blocks = 0;
  std::uint32_t shared_bytes = 0;      ///< What those blocks have between them.
  std::uint32_t shared_alignment = 1;  ///< Of each block's part.

  [[nodiscard]] bool on_host() const { return warps == 0; }
};

/// The device's clock was `device_ns` at some moment between two readings of CLOCK_MONOTONIC.
struct ClockSample {
  std::uint64_t device_ns = 0;
  std::int64_t before_ns = 0;
  std::int64_t after_ns = 0;
  std::uint64_t step_ns = 1;  ///< The device clock's resolution.
};

/// One open device. Every call is thread-safe and throws Error. None but load(), and allocate()
/// when memory has run out, waits for running kernels.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  // Memory.

  /// Aligned to 256 bytes. Host memory has the same address for the host and for kernels.
  virtual void* allocate(std::size_t size_bytes, Memory memory) = 0;
  virtual void release(void* address, std::size_t size_bytes, Memory memory) noexcept = 0;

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

  // Code.

  /// When this returns, the executor can call the module's resident entries.
  virtual std::unique_ptr<Module> load(const Image& image) = 0;
  virtual std::unique_ptr<Stream> make_stream(Priority priority) = 0;
  /// Null if the device runs no code that was built into the application.
  virtual Adopter* adopter() { return nullptr; }

  // The resident executor, which runs protocol::Scheduler on every worker.

  [[nodiscard]] virtual ExecutorShape shape() const = 0;
  /// Called once, before any of the calls below. Starts nothing. `state` is in the executor's
  /// memory: the host's if it runs there, and otherwise the device's.
  virtual void attach(protocol::State* state, Supervisor& supervisor) = 0;
  /// Keeps the executor running from now on. Calls of resume() and park() alternate.
  virtual void resume() = 0;
  /// Lets the executor stop once its running tasks end. Does not block.
  virtual void park() = 0;
  /// After park(): whether the executor has stopped.
  [[nodiscard]] virtual bool stopped() const = 0;
  /// Ends the workers. Called after stopped() and before the state is freed, maybe twice.
  virtual void detach() {}
  /// While set, a queue wants its tasks to meet as few of the executor's pauses as can be.
  virtual void keep_warm(bool /*wanted*/) {}
  /// There may be new work. For workers that doze while the executor is awake.
  virtual void nudge() {}

  /// Changes a signal whose word is in device memory, as a kernel would, and blocks until done.
  /// `port` is an abi::SignalPort in device memory.
  virtual void update_signal(const void* port, Update::Operation operation,
                             std::uint64_t value) = 0;

  /// Why the device is lost, if it is. Asks the driver, so it takes about a microsecond.
  [[nodiscard]] virtual std::optional<std::string> fault() = 0;

  /// The tightest of several tries.
  virtual ClockSample sample_clock() = 0;

  // The user's own streams; only where Capabilities::native_streams is set.

  /// Enqueues a write of 1 to a word of pinned host memory.
  virtual void signal_from(NativeStream /*stream*/, std::uint64_t* /*word*/) {}
  /// Enqueues a wait until a word of pinned host memory is at least 1, and then a write of 2 to it.
  virtual void hold(NativeStream /*stream*/, std::uint64_t* /*word*/) {}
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
