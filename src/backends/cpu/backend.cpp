// The CPU as a device.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "backends/cpu/host_memory.hpp"
#include "backends/cpu/segment.hpp"
#include "backends/cpu/stream.hpp"
#include "backends/factories.hpp"
#include "runtime/launch_check.hpp"

namespace ringlane::cpu {
namespace {

std::string processor_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (const std::size_t colon = line.find(": ");
        line.starts_with("model name") && colon != std::string::npos) {
      return line.substr(colon + 2);
    }
  }
  return "CPU";
}

std::vector<DeviceInfo> list_devices() {
  return {{.id = "cpu",
           .backend = "cpu",
           .name = processor_name(),
           .target = "cpu",
           .compute_units = detail::usable_cores(),
           .max_block = kMaxBlock,
           .max_shared_bytes = kMaxSharedBytes,
           .memory_bytes = host_memory_bytes(),
           .capabilities = {.device_side_waits = true,
                            .device_side_enqueue = true,
                            .host_memory = true,
                            .survives_faults = true,
                            .cuda_source = true,
                            .resident_kernels = true,
                            .shared_addresses = true,
                            .float64 = true}}};
}

/// Gives each of a module's kernels an Entry.
class ModuleWithEntries final : public detail::Module {
 public:
  ModuleWithEntries(Executor& executor, std::unique_ptr<Module> module)
      : executor_(executor),
        module_(std::move(module)),
        kernels_(module_->kernels().begin(), module_->kernels().end()) {
    for (detail::LoadedKernel& kernel : kernels_) {
      Entry& entry = entries_.emplace_back();
      entry.kernel = static_cast<const Kernel*>(std::exchange(kernel.handle, &entry));
      entry.name = kernel.info.name;
      entry.may_wait = cpu::may_wait(*entry.kernel);
      entry.may_wait_unseen = cpu::may_wait_unseen(*entry.kernel);
      kernel.info.path = Path::resident;
    }
  }

  ~ModuleWithEntries() override {
    for (const Entry& entry : entries_) {
      executor_.remove_from_table(entry);
    }
  }

  [[nodiscard]] std::span<const detail::LoadedKernel> kernels() const override { return kernels_; }
  [[nodiscard]] std::span<std::byte> variable(const std::string& symbol) const override {
    return module_->variable(symbol);
  }

 private:
  Executor& executor_;
  std::unique_ptr<Module> module_;
  std::vector<detail::LoadedKernel> kernels_;
  std::deque<Entry> entries_;
};

class CpuBackend final : public detail::Backend {
 public:
  CpuBackend(const DeviceInfo& info, const DeviceOptions& options)
      : info_(info),
        executor_(options.workers != 0 ? options.workers : std::max(info.compute_units, 2U),
                  options.dedicated) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] std::uint32_t workers() const override { return executor_.workers.count(); }

  void* allocate(std::size_t size_bytes, Memory /*memory*/) override {
    return allocate_on_host(size_bytes, info_.id);
  }

  void release(void* address, std::size_t /*size_bytes*/, Memory /*memory*/) noexcept override {
    release_on_host(address);
  }

  Mapping map(void* pointer, std::size_t /*size_bytes*/) override {
    return {pointer, Memory::host, nullptr};
  }

  void copy(void* to, const void* from, std::size_t size_bytes) override {
    std::memcpy(to, from, size_bytes);
  }

  void fill(void* to, std::size_t size_bytes, std::span<const std::byte> pattern) override {
    fill_pattern(to, size_bytes, pattern);
  }

  std::unique_ptr<detail::Module> load(const detail::Image& image) override {
    return std::make_unique<ModuleWithEntries>(executor_, load_module(image));
  }

  [[nodiscard]] bool is_brief(const detail::LoadedKernel& kernel,
                              const Launch& launch) const override {
    return Executor::is_brief(entry_of(kernel), detail::volume(launch.grid));
  }

  std::optional<std::string> prepare(const detail::LoadedKernel& /*kernel*/,
                                     const Launch& /*launch*/) override {
    return std::nullopt;
  }

  abi::KernelPort child_port(const detail::LoadedKernel& kernel) override {
    const std::uint16_t number = executor_.add_to_table(entry_of(kernel));
    return {.entry = number,
            .ragged_entry = number,
            .max_block = kMaxBlock,
            .argument_bytes = 0,
            .static_shared_bytes = 0,
            .max_shared_bytes = kMaxSharedBytes};
  }

  [[nodiscard]] std::string explain(const detail::LoadedKernel& /*kernel*/,
                                    detail::Reason reason) const override {
    return reason == detail::Reason::faster_resident
               ? "the CPU's workers run every kernel"
               : fmt::format("the {} path was asked for", to_string(path_of(reason)));
  }

  std::unique_ptr<detail::Stream> make_stream(const detail::StreamOptions& options,
                                              detail::StreamObserver& observer) override {
    return cpu::make_stream(executor_, options, observer);
  }

  // A stream costs little, and tasks in streams of their own go to whichever worker is free.
  [[nodiscard]] std::size_t concurrent_streams() const override { return Workers::kMaxThreads; }

  [[nodiscard]] bool fits_in_segment(const detail::Work& /*work*/) const override { return true; }

  std::unique_ptr<detail::Segment> compile(const detail::SegmentPlan& plan) override {
    return std::make_unique<Segment>(executor_, plan);
  }

  [[nodiscard]] bool parked() const override { return executor_.workers.parked(); }
  [[nodiscard]] std::uint64_t progress() const override { return executor_.workers.progress(); }
  std::optional<std::string> fault() override { return std::nullopt; }

  detail::ClockSample sample_clock() override { return detail::ClockSample::of_host(); }

  void stop() override { executor_.workers.stop(); }

 private:
  DeviceInfo info_;
  Executor executor_;
};

}  // namespace
}  // namespace ringlane::cpu

ringlane::detail::BackendFactory ringlane::detail::cpu_factory() {
  const auto open = [](const DeviceInfo& info,
                       const DeviceOptions& options) -> std::unique_ptr<Backend> {
    return std::make_unique<cpu::CpuBackend>(info, options);
  };
  return {.name = "cpu", .list = cpu::list_devices, .open = open};
}
