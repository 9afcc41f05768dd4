#pragma once

#include <cstddef>
#include <cstdint>
#include <ringlane/buffer.hpp>
#include <ringlane/bus.hpp>
#include <ringlane/graph.hpp>
#include <ringlane/launch.hpp>
#include <ringlane/program.hpp>
#include <ringlane/queue.hpp>
#include <ringlane/signal.hpp>
#include <ringlane/standard.hpp>
#include <ringlane/time.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ringlane {

/// ringlane's own version, such as "0.1.0".
std::string_view version();

struct Capabilities {
  bool ptx = false;                  ///< Takes PTX, inline PTX, CUB, cubins and fatbins.
  bool cooperative_launch = false;   ///< Launch::cooperative.
  bool native_streams = false;       ///< Queue::native, Queue::after_stream and Task::hold_stream.
  bool device_side_waits = false;    ///< Kernels can use a SignalRef.
  bool device_side_enqueue = false;  ///< Kernels can use a QueueRef.
  bool host_memory = false;          ///< The device's own memory is the host's.
  bool survives_faults = false;      ///< A kernel that traps fails only its task and dependants.
  bool cuda_source = false;          ///< Takes CUDA C++.
  bool opencl_source = false;        ///< Takes OpenCL C, local() arguments and Launch::offset.
  bool resident_kernels = false;     ///< Path::resident.
  /// Kernels see memory at Buffer::data(). So structs may hold pointers, the host and a running
  /// kernel can share Memory::host, and a signal can watch device memory.
  bool shared_addresses = false;
  bool float64 = false;     ///< Kernels can use double.
  bool bus_memory = false;  ///< Device::allocate_on_bus and Device::wrap_on_bus: DirectGMA.
};

struct DeviceInfo {
  std::string id{};       ///< "cuda:0", "cpu", "opencl:1".
  std::string backend{};  ///< "cuda", "cpu", "opencl".
  std::string name{};
  std::string target{};              ///< What it compiles for: "sm_90", "cpu", "opencl:1".
  std::uint32_t compute_units = 0;   ///< Multiprocessors or cores.
  std::uint32_t max_block = 0;       ///< Threads.
  std::size_t max_shared_bytes = 0;  ///< Static and dynamic, for one block.
  std::size_t memory_bytes = 0;
  Capabilities capabilities{};
  std::string platform{};           ///< OpenCL's platform; otherwise empty.
  std::string version{};            ///< What an OpenCL device supports; otherwise empty.
  std::uint32_t address_bits = 64;  ///< Of a kernel's pointers.
};

struct DeviceOptions {
  /// The most multiprocessors that a queue's resident tasks may take, or the CPU's threads. With 0,
  /// all that there are.
  std::uint32_t workers = 0;
  /// Every queue is kept warm, and its executor seldom pauses, for real time. On a GPU, other
  /// code's cudaFree, cudaDeviceSynchronize and module loads then wait for a lease of 30 ms to end.
  bool dedicated = false;
  /// Reads each packet again after acquiring it, rather than trusting the host to deliver 32 bytes
  /// in one piece. Costs a round trip. Always on where the host is not x86-64.
  bool reread_packets = false;
  bool timestamps = false;               ///< Turns on QueueOptions::timestamps for every queue.
  std::size_t trace_capacity = 262'144;  ///< The most tasks whose times are kept.
};

/// How many tasks of one kernel took one path, and why.
struct KernelReport {
  std::string kernel{};
  Path path = Path::launch;
  std::string reason{};
  std::uint64_t tasks = 0;
};

/// A GPU or the CPU, with its executor. Copies share it, and every call is thread-safe.
///
/// It closes when the last Device, Queue, Buffer, Program, Kernel, Signal and Graph that came from
/// it is gone, or as the process exits. Closing waits for every task that can still run. It cancels
/// those that wait for a signal which nothing can change any more, and says so on standard error.
/// After two seconds it gives up on a kernel that waits, and leaks what that may touch.
class Device {
 public:
  Device() = default;

  /// Best first. The CPU is always there.
  static std::vector<DeviceInfo> list();

  /// For each back end that offers no device, why: "cuda: no NVIDIA driver is installed".
  static std::vector<std::string> absent_backends();

  /// By id ("cuda:0", "cuda", "cpu") or by index in list() ("0"). With none: RINGLANE_DEVICE, else
  /// the best. Throws Error, with the choices.
  static Device open(std::string_view id = {}, const DeviceOptions& options = {});
  static Device open(std::size_t index, const DeviceOptions& options = {});

  [[nodiscard]] const DeviceInfo& info() const;
  [[nodiscard]] const Capabilities& capabilities() const { return info().capabilities; }
  [[nodiscard]] std::uint32_t workers() const;

  /// The contents are undefined. Aligned to 256 bytes.
  [[nodiscard]] Buffer allocate(std::size_t size_bytes, Memory memory = Memory::device) const;

  /// A new buffer that holds `values`.
  template <Plain Value, std::size_t kExtent>
  [[nodiscard]] Buffer upload(std::span<Value, kExtent> values,
                              Memory memory = Memory::device) const {
    Buffer buffer = allocate(values.size_bytes(), memory);
    buffer.upload(values);
    return buffer;
  }

  /// The caller's memory, from cudaMalloc or of the host, which is pinned if it has to be. The
  /// caller keeps it alive until the Buffer is gone and the tasks that use it have ended, or
  /// hands over its `owner`. That is dropped then, on any thread, and must not block or call
  /// ringlane.
  [[nodiscard]] Buffer wrap(void* pointer, std::size_t size_bytes,
                            std::shared_ptr<void> owner = {}) const;

  /// Memory for a board to write. Freeing it takes up to 200 ms. A kernel gets a copy of a view
  /// that does not begin at its start. Throws Error without Capabilities::bus_memory.
  [[nodiscard]] BusMemory allocate_on_bus(std::size_t size_bytes) const;

  /// A board's BAR, by its bus address: a multiple of 4,096, which nothing can check. It can only
  /// be written, and a kernel takes it from its start. Throws Error without
  /// Capabilities::bus_memory.
  [[nodiscard]] Buffer wrap_on_bus(std::uint64_t address, std::size_t size_bytes) const;

  /// Source in a language that the device takes. Blocks while compiling; other tasks go on. Throws
  /// Error with the log.
  [[nodiscard]] Program compile(std::string_view source, const CompileOptions& options = {}) const;

  /// Source, or anything that load() takes.
  [[nodiscard]] Program compile_file(const std::string& path,
                                     const CompileOptions& options = {}) const;

  /// Binary::bytes, a cubin, a fatbin, or an OpenCL driver's own binary. Needs no compiler.
  [[nodiscard]] Program load(std::string_view bytes) const;

  [[nodiscard]] Queue make_queue(const QueueOptions& options = {}) const;
  [[nodiscard]] Graph make_graph() const;
  [[nodiscard]] Signal make_signal(const SignalOptions& options = {}) const;

  /// The signal that all of this user's processes know by `name`, in shared memory of mode 0600.
  /// The first to open it makes it, with the value 0; it lasts until remove_shared_signal.
  [[nodiscard]] Signal open_shared_signal(const std::string& name) const;
  static void remove_shared_signal(const std::string& name);

  /// A signal whose value is the 8 aligned bytes at the start of `word`, which hardware may write.
  [[nodiscard]] Signal watch(const Buffer& word) const;

  /// The paths taken by the kernels of the programs that are still loaded.
  [[nodiscard]] std::vector<KernelReport> report() const;

  /// Each task that has not ended, what it awaits and the value seen. For people.
  [[nodiscard]] std::string dump() const;

  /// Whether the executor has stopped for want of work, and so uses no CPU and no GPU.
  [[nodiscard]] bool parked() const;

  [[nodiscard]] ClockReading read_clock() const;

  /// Writes the ended tasks of the queues that take timestamps as Chrome's trace JSON, which
  /// Perfetto opens. The file appears whole or not at all.
  TraceSummary write_trace(const std::string& path) const;  // NOLINT(modernize-use-nodiscard)

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::DeviceOwner> owner_;
};

}  // namespace ringlane
