// What stands behind Buffer, Program and Kernel.
#pragma once

#include <array>
#include <bit>
#include <memory>
#include <string>
#include <vector>

#include "base/tally.hpp"
#include "runtime/backend.hpp"
#include "runtime/dataflow.hpp"
#include "runtime/reclaimer.hpp"

namespace ringlane::detail {

class BufferState : public Resource, public std::enable_shared_from_this<BufferState> {
 public:
  using Resource::Resource;
  ~BufferState() override;

  [[nodiscard]] bool holds(const std::byte* place) const {
    return std::bit_cast<u64>(place) - std::bit_cast<u64>(address) < size_bytes;
  }

  std::size_t size_bytes = 0;
  std::byte* address = nullptr;       ///< As kernels see it.
  std::byte* host_address = nullptr;  ///< Null unless the host can touch it.
  Memory memory = Memory::device;
  bool write_only = false;  ///< From Device::wrap_on_bus.
  Block block;
  std::shared_ptr<const void> keeper;  ///< Or whatever else owns the memory.

  SpinLock dataflow_lock;
  Dataflow<Timepoint> dataflow;
};

/// Part of a buffer, which it keeps alive without keeping its device open.
struct Region {
  std::shared_ptr<BufferState> buffer;
  std::size_t offset = 0;
  std::size_t size = 0;

  [[nodiscard]] std::byte* address() const { return buffer ? buffer->address + offset : nullptr; }
  /// Null unless the host can touch it.
  [[nodiscard]] std::byte* host_address() const {
    return buffer && buffer->host_address != nullptr ? buffer->host_address + offset : nullptr;
  }
};

class KernelState {
 public:
  ProgramState* program = nullptr;  ///< Which holds this. Null for Kernel::combine.
  const LoadedKernel* loaded = nullptr;
  const Name* name = nullptr;  ///< Lasts as long as the device.
  std::size_t argument_bytes = 0;
  std::vector<Kernel> implementations;  ///< For Kernel::combine.

  [[nodiscard]] const KernelInfo& info() const { return loaded->info; }
  /// Itself, or the implementation for `device`. Throws Error if it has none.
  [[nodiscard]] const KernelState& on(const DeviceState& device) const;
  /// A reference that keeps the program loaded without keeping its device open.
  [[nodiscard]] std::shared_ptr<const KernelState> share() const;
  [[nodiscard]] Tally& tasks(Reason reason) const {
    return tasks_[static_cast<std::size_t>(reason)];
  }

  /// A task has run resident, so a flat one that is as wide can too.
  void note_resident(const Launch& launch) const {
    if (!has_run_resident(launch)) {
      resident_widths_.store(widths_of(launch), std::memory_order_relaxed);
    }
  }
  [[nodiscard]] bool has_run_resident(const Launch& launch) const {
    return resident_widths_.load(std::memory_order_relaxed) == widths_of(launch);
  }

 private:
  static u64 widths_of(const Launch& launch) {
    return static_cast<u64>(launch.grid.x) << 32U | static_cast<u64>(launch.block.x);
  }
  [[nodiscard]] const KernelState& implementation_for(const DeviceState& device) const;

  mutable std::array<Tally, kReasons> tasks_{};
  mutable std::atomic<u64> resident_widths_{0};
};

class ProgramState : public Resource, public std::enable_shared_from_this<ProgramState> {
 public:
  using Resource::Resource;

  std::unique_ptr<Module> module;
  std::vector<KernelState> kernels;
  std::vector<VariableSymbol> variables;
  std::string log;
};

inline const KernelState& KernelState::on(const DeviceState& device) const {
  return program != nullptr && &program->device() == &device ? *this : implementation_for(device);
}

/// Makes the module's kernels ready to submit, and lists them for Device::report.
std::shared_ptr<ProgramState> make_program(DeviceState& device, std::unique_ptr<Module> module);
std::vector<KernelReport> report_of(const ProgramState& program);

}  // namespace ringlane::detail
