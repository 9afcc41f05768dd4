// The CUDA back end: which GPUs there are, and the parts that make up an open one.
#include "runtime/backend.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "backends/cuda/adopter.hpp"
#include "backends/cuda/device/executor_abi.hpp"
#include "backends/cuda/garbage.hpp"
#include "backends/cuda/keeper.hpp"
#include "backends/cuda/linker.hpp"
#include "backends/cuda/mapping.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/module.hpp"
#include "backends/cuda/services.hpp"
#include "backends/cuda/stream.hpp"
#include "backends/cuda/traffic.hpp"
#include "backends/cuda/transfers.hpp"
#include "backends/factories.hpp"
#include "executor/protocol/state.hpp"

namespace ringlane::cuda {
namespace {

constexpr std::uint32_t kMinComputeCapability = 75;
constexpr std::uint32_t kMinDefaultWorkers = 2;
constexpr std::uint32_t kMultiprocessorsPerWorker = 8;
// Twice what a kernel may declare statically. The rest of a multiprocessor's memory stays L1 cache.
constexpr std::uint32_t kPreferredArenaBytes = 96 << 10;

#ifdef __x86_64__
constexpr bool kHostWritesSectorsWhole = true;
#else
constexpr bool kHostWritesSectorsWhole = false;
#endif

std::uint32_t compute_capability(CUdevice device) {
  return 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

DeviceInfo describe_gpu(int ordinal, CUdevice device) {
  constexpr std::string_view kAction = "read the GPU's properties";
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device), kAction);
  std::size_t memory_bytes = 0;
  check(driver().cuDeviceTotalMem(&memory_bytes, device), kAction);
  return {
      .id = fmt::format("cuda:{}", ordinal),
      .backend = "cuda",
      .name = name.data(),
      .target = fmt::format("sm_{}", compute_capability(device)),
      .compute_units = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .max_block = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
      .max_shared_bytes = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .memory_bytes = memory_bytes,
      .capabilities = {
          .ptx = true,
          .cooperative_launch = attribute(device, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0,
          .native_streams = true,
          .device_side_waits = true,
          .device_side_enqueue = true,
          .cuda_source = true,
          .resident_kernels = true,
          .shared_addresses = true,
          .float64 = true}};
}

std::vector<DeviceInfo> list_gpus() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  std::vector<DeviceInfo> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const CUdevice device = device_at(ordinal);
    if (compute_capability(device) >= kMinComputeCapability) {
      gpus.push_back(describe_gpu(ordinal, device));
    }
  }
  if (gpus.empty()) {
    throw Error(ErrorCode::unsupported, "no GPU here has compute capability 7.5 or later");
  }
  return gpus;
}

// A worker fills its multiprocessor, and copies, fills and launched kernels need one too.
std::uint32_t choose_workers(const DeviceInfo& info, std::uint32_t asked) {
  const std::uint32_t most = std::min<std::uint32_t>(protocol::kMaxWorkers, info.compute_units - 1);
  if (asked > most || most == 0) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("{} has room for {} workers, not {}; lower DeviceOptions::workers",
                            info.id, most, std::max(asked, 1U)));
  }
  const std::uint32_t share = info.compute_units / kMultiprocessorsPerWorker;
  return asked != 0 ? asked : std::min(std::max(share, kMinDefaultWorkers), most);
}

LeaseOptions choose_lease(const DeviceInfo& info, const DeviceOptions& options) {
  const auto room_bytes = static_cast<std::uint32_t>(info.max_shared_bytes) - kWorkerSharedBytes;
  return {
      .workers = choose_workers(info, options.workers),
      .arena_bytes = std::min(kPreferredArenaBytes, room_bytes / kArenaAlignment * kArenaAlignment),
      .dedicated = options.dedicated,
      .reread_packets = options.reread_packets || !kHostWritesSectorsWhole};
}

/// Being destroyed last, it frees what the members after it have left.
struct Sweeper {
  ~Sweeper() { garbage::collect_if_idle(); }
};

class CudaBackend final : public detail::Backend {
 public:
  CudaBackend(const DeviceInfo& info, const DeviceOptions& options)
      : info_(info),
        lease_(choose_lease(info, options)),
        gpu_(Gpu::open(std::stoi(info.id.substr(info.id.find(':') + 1)))),
        services_(gpu_),
        transfers_(gpu_, services_),
        keeper_(gpu_, lease_, transfers_),
        linker_(gpu_, lease_.arena_bytes, transfers_, keeper_),
        adopter_(make_adopter(gpu_, linker_)) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  void* allocate(std::size_t size_bytes, Memory memory) override {
    const IgnoreCaptures ignore;
    return cuda::allocate(gpu_, size_bytes, memory);
  }

  void release(void* address, std::size_t size_bytes, Memory memory) noexcept override {
    cuda::release(gpu_.context, address, size_bytes, memory);
  }

  Mapping map(void* pointer, std::size_t size_bytes) override {
    return cuda::map(gpu_, pointer, size_bytes);
  }

  int export_dma_buf(void* address, std::size_t size_bytes) override {
    return cuda::export_dma_buf(gpu_, address, size_bytes);
  }

  void copy(void* to, const void* from, std::size_t size_bytes) override {
    const IgnoreCaptures ignore;
    transfers_.copy(to, from, size_bytes);
  }

  void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) override {
    const IgnoreCaptures ignore;
    transfers_.fill(to, size_bytes, pattern);
  }

  std::unique_ptr<detail::Module> load(const detail::Image& image) override {
    return load_module(gpu_, image, linker_);
  }

  std::unique_ptr<detail::Stream> make_stream(Priority priority) override {
    return cuda::make_stream(gpu_, services_, lease_.workers, priority);
  }

  detail::Adopter* adopter() override { return adopter_.get(); }

  [[nodiscard]] detail::ExecutorShape shape() const override {
    return {.workers = lease_.workers,
            .warps = kCrewWarps,
            .blocks = kMaxTeams,
            .shared_bytes = lease_.arena_bytes,
            .shared_alignment = kArenaAlignment};
  }

  void attach(protocol::State* state, detail::Supervisor& /*supervisor*/) override {
    keeper_.attach(state);
  }

  void resume() override { keeper_.resume(); }
  void park() override { keeper_.park(); }
  void keep_warm(bool wanted) override { keeper_.keep_warm(wanted); }
  [[nodiscard]] bool stopped() const override { return keeper_.stopped(); }

  void update_signal(const void* port, Update::Operation operation, std::uint64_t value) override {
    const ContextScope scope(gpu_.context);
    const IgnoreCaptures ignore;
    services_.update_signal(port, operation, value);
  }

  // The driver learns of a fault through the stream that it happened in, so each is asked.
  [[nodiscard]] std::optional<std::string> fault() override {
    if (traffic::exiting()) {
      return "the process is exiting";
    }
    const ContextScope scope(gpu_.context);
    const IgnoreCaptures ignore;
    keeper_.look_for_fault();
    if (const CUresult result = traffic::stream_fault(gpu_.context); result != CUDA_SUCCESS) {
      keeper_.abandon(describe(result));
    }
    return keeper_.failure();
  }

  detail::ClockSample sample_clock() override {
    const ContextScope scope(gpu_.context);
    const IgnoreCaptures ignore;
    return services_.sample_clock();
  }

  void signal_from(NativeStream stream, std::uint64_t* word) override {
    cuda::signal_from(gpu_, static_cast<CUstream>(stream), word);
  }

  void hold(NativeStream stream, std::uint64_t* word) override {
    // The stream that is held can stall the launches after it, so a lease must come first.
    const traffic::Pass pass;
    keeper_.await_launch();
    cuda::hold(gpu_, static_cast<CUstream>(stream), word);
  }

 private:
  DeviceInfo info_;
  LeaseOptions lease_;
  Gpu gpu_;
  Sweeper sweeper_;
  Services services_;
  Transfers transfers_;
  Keeper keeper_;
  Linker linker_;
  std::unique_ptr<detail::Adopter> adopter_;
};

std::unique_ptr<detail::Backend> open_gpu(const DeviceInfo& info, const DeviceOptions& options) {
  return std::make_unique<CudaBackend>(info, options);
}

}  // namespace
}  // namespace ringlane::cuda

ringlane::detail::BackendFactory ringlane::detail::cuda_factory() {
  return {.name = "cuda", .list = cuda::list_gpus, .open = cuda::open_gpu};
}
