// What stands behind Buffer, Program, Kernel and Signal.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/cause.hpp"
#include "base/tally.hpp"
#include "runtime/dataflow.hpp"
#include "runtime/graveyard.hpp"

namespace ringlane::detail {

struct Record;
using RecordPtr = std::shared_ptr<Record>;

class BufferState : public Resource, public std::enable_shared_from_this<BufferState> {
 public:
  using Resource::Resource;

  std::byte* address = nullptr;       ///< As kernels see it.
  std::byte* host_address = nullptr;  ///< Null unless the host can touch it.
  Memory memory = Memory::device;
  bool write_only = false;  ///< From Device::wrap_on_bus.
  Block block;
  std::shared_ptr<const void> keeper;  ///< Or whatever else owns the memory.
  Dataflow<RecordPtr> dataflow;        ///< Guarded by one lock for the process.
};

/// Part of a buffer, which it keeps alive without keeping its device open.
struct Region {
  std::shared_ptr<BufferState> buffer;
  std::size_t offset = 0;
  std::size_t size = 0;

  [[nodiscard]] std::byte* address() const { return buffer ? buffer->address + offset : nullptr; }
};

/// These throw Error unless copying, or filling, can be done.
void check_copy(const Region& to, const Region& from);
void check_fill(const Region& to, std::size_t pattern_bytes);
/// Blocks. The regions may be on any devices.
void copy_now(const Region& to, const Region& from);

/// Why a task took its path.
enum class Reason : u8 {
  fits,
  forced_resident,
  forced_launch,
  not_resident,
  cooperative,
  large_grid,
  large_shared,
  runs_long,
};
inline constexpr std::size_t kReasons = 8;

using Name = std::shared_ptr<const std::string>;

class KernelState {
 public:
  ProgramState* program = nullptr;  ///< Which holds this. Null for Kernel::combine.
  const LoadedKernel* loaded = nullptr;
  const Name* name = nullptr;  ///< Lasts as long as the device.
  std::size_t argument_bytes = 0;
  // What submitting needs of `loaded`, where it is nearer.
  ResidentEntry entry{};
  std::int64_t max_resident_block = 0;  ///< 0 if it cannot run resident.
  std::vector<Kernel> implementations;  ///< For Kernel::combine.

  [[nodiscard]] const KernelInfo& info() const { return loaded->info; }
  /// Itself, or the implementation for `device`. Throws Error if it has none.
  [[nodiscard]] const KernelState& on(const DeviceState& device) const;
  /// A reference that keeps the program loaded without keeping its device open.
  [[nodiscard]] std::shared_ptr<const KernelState> share() const;
  [[nodiscard]] Tally& tasks(Reason reason) const {
    return tasks_[static_cast<std::size_t>(reason)];
  }

 private:
  [[nodiscard]] const KernelState& implementation_for(const DeviceState& device) const;

  mutable std::array<Tally, kReasons> tasks_{};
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

class SignalState : public Resource, public std::enable_shared_from_this<SignalState> {
 public:
  using Resource::Resource;

  /// Any thread. Neither takes the engine's lock.
  [[nodiscard]] u64 value() const;
  void apply(abi::Request request, u64 operand) const;
  /// Without first acting on the device's messages.
  [[nodiscard]] u64 peek() const;

  void set_failure(CausePtr cause);
  [[nodiscard]] CausePtr failure() const;
  /// Grows whenever any signal fails.
  inline static std::atomic<u64> failures{0};

  std::string name;
  u64* host_word = nullptr;  ///< The value or its mirror. Null for a watched word of the device's.
  bool host_is_home = true;
  abi::SignalPort port{};
  Block device_block;  ///< Starts with a copy of `port`.
  Block host_block;
  std::shared_ptr<const void> keeper;

 private:
  mutable std::mutex failure_mutex_;
  std::atomic<bool> failed_{false};
  CausePtr failure_;
};

/// A Condition and an Update that do not keep the device open.
struct Await {
  std::shared_ptr<SignalState> signal;
  abi::Until until;
  u64 value;

  [[nodiscard]] bool holds() const { return abi::holds(signal->peek(), until, value); }
  [[nodiscard]] protocol::Wait operands() const {
    return {signal->port.word, value, signal->port.outbox, nullptr, until};
  }
  /// "signal 'ready' to be at least 3".
  [[nodiscard]] std::string describe() const;
};

struct Alter {
  std::shared_ptr<SignalState> signal;
  abi::Request request;
  u64 value;

  [[nodiscard]] protocol::Change operands() const { return {signal->port, request, value}; }
};

Await await_of(const Condition& condition);
Alter alter_of(const Update& update);

}  // namespace ringlane::detail
