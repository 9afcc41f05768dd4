// OpenCL devices. Kernels are enqueued, and the host holds whatever waits.
#include <fmt/core.h>

#include "backends/cpu/host_memory.hpp"
#include "backends/factories.hpp"
#include "backends/opencl/bus.hpp"
#include "backends/opencl/kernel.hpp"
#include "backends/opencl/stream.hpp"
#include "graph/segment.hpp"

namespace ringlane::opencl {
namespace {

DeviceInfo describe_device(cl_device_id device, std::size_t index) {
  const auto ask = api().clGetDeviceInfo;
  const std::string id = fmt::format("opencl:{}", index);
  auto* const platform = query<cl_platform_id>(ask, device, CL_DEVICE_PLATFORM);
  const auto version = query<std::string>(ask, device, CL_DEVICE_VERSION);
  return {.id = id,
          .backend = "opencl",
          .name = query<std::string>(ask, device, CL_DEVICE_NAME),
          .target = id,
          .compute_units = query<cl_uint>(ask, device, CL_DEVICE_MAX_COMPUTE_UNITS),
          .max_block = static_cast<std::uint32_t>(
              query<std::size_t>(ask, device, CL_DEVICE_MAX_WORK_GROUP_SIZE)),
          .max_shared_bytes = query<cl_ulong>(ask, device, CL_DEVICE_LOCAL_MEM_SIZE),
          .memory_bytes = query<cl_ulong>(ask, device, CL_DEVICE_GLOBAL_MEM_SIZE),
          .capabilities = {.opencl_source = true,
                           .float64 = query<cl_device_fp_config>(ask, device,
                                                                 CL_DEVICE_DOUBLE_FP_CONFIG) != 0,
                           .bus_memory = has_bus_memory(device)},
          .platform = query<std::string>(api().clGetPlatformInfo, platform, CL_PLATFORM_NAME),
          // Without the vendor's remarks.
          .version = version.substr(0, version.find(' ', std::string_view("OpenCL ").size())),
          .address_bits = query<cl_uint>(ask, device, CL_DEVICE_ADDRESS_BITS)};
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> all;
  for (cl_device_id device : devices()) {
    all.push_back(describe_device(device, all.size()));
  }
  return all;
}

class OpenClBackend final : public detail::Backend {
 public:
  OpenClBackend(const DeviceInfo& info, const DeviceOptions& options)
      : info_(info), options_(options), device_{Context::of(info.id)} {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] std::uint32_t workers() const override { return concurrent_streams(); }

  void* allocate(std::size_t size_bytes, Memory memory) override {
    if (memory == Memory::host) {
      return cpu::allocate_on_host(size_bytes, info_.id);
    }
    if (size_bytes > info().memory_bytes) {
      throw Error(ErrorCode::out_of_memory,
                  fmt::format("{}: cannot allocate {} bytes, with {} in all; ask for less",
                              info().id, size_bytes, info().memory_bytes));
    }
    return device_.memory.allocate(size_bytes);
  }

  void release(void* address, std::size_t /*size_bytes*/, Memory memory) noexcept override {
    if (memory == Memory::host) {
      cpu::release_on_host(address);
    } else {
      device_.memory.release(address);
    }
  }

  Mapping map(void* pointer, std::size_t size_bytes) override {
    if (AddressSpace::is_device(pointer)) {
      return {device_.memory.find(pointer, size_bytes).address, Memory::device, nullptr};
    }
    return {pointer, Memory::host, device_.memory.note_host(pointer, size_bytes)};
  }

  int export_dma_buf(void* /*address*/, std::size_t /*size_bytes*/) override {
    throw Error(ErrorCode::unsupported,
                fmt::format("{}: OpenCL exports no dma-buf; use a CUDA device", info().id));
  }

  BusMapping allocate_on_bus(std::size_t size_bytes) override {
    return opencl::allocate_on_bus(device_, size_bytes);
  }

  Mapping map_on_bus(std::uint64_t address, std::size_t size_bytes) override {
    return opencl::map_on_bus(device_, address, size_bytes);
  }

  void copy(void* to, const void* from, std::size_t size_bytes) override {
    device_.memory.copy(device_.memory.transfers(), to, from, size_bytes);
  }

  void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) override {
    device_.memory.fill(device_.memory.transfers(), to, size_bytes, pattern);
  }

  std::unique_ptr<detail::Module> load(const detail::Image& image) override {
    return load_module(device_.context, image, device_.memory, device_.staging);
  }

  [[nodiscard]] bool is_brief(const detail::LoadedKernel& /*kernel*/,
                              const Launch& /*launch*/) const override {
    return false;
  }

  std::optional<std::string> prepare(const detail::LoadedKernel& kernel,
                                     const Launch& /*launch*/) override {
    return kernel.info.reason;
  }

  [[nodiscard]] std::string explain(const detail::LoadedKernel& kernel,
                                    detail::Reason reason) const override {
    return reason == detail::Reason::forced_launch ? "the launch path was asked for"
                                                   : kernel.info.reason;
  }

  std::unique_ptr<detail::Stream> make_stream(const detail::StreamOptions& options,
                                              detail::StreamObserver& observer) override {
    return opencl::make_stream(device_, options, observer);
  }

  // Each has a thread.
  [[nodiscard]] std::size_t concurrent_streams() const override {
    constexpr std::uint32_t kStreams = 4;
    return options_.workers != 0 ? options_.workers : kStreams;
  }

  [[nodiscard]] bool fits_in_segment(const detail::Work& work) const override {
    return work.is_command();
  }

  std::unique_ptr<detail::Segment> compile(const detail::SegmentPlan& /*plan*/) override {
    return nullptr;
  }

  [[nodiscard]] bool parked() const override {
    return !options_.dedicated && !device_.fault.is_any_working();
  }
  std::optional<std::string> fault() override { return device_.fault.cause(); }
  detail::ClockSample sample_clock() override { return detail::ClockSample::of_host(); }

 private:
  DeviceInfo info_;
  DeviceOptions options_;
  Facilities device_;
};

}  // namespace
}  // namespace ringlane::opencl

ringlane::detail::BackendFactory ringlane::detail::opencl_factory() {
  const auto open = [](const DeviceInfo& info,
                       const DeviceOptions& options) -> std::unique_ptr<Backend> {
    return std::make_unique<opencl::OpenClBackend>(info, options);
  };
  return {.name = "opencl", .list = opencl::list_devices, .open = open};
}
