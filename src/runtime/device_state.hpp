#pragma once

#include <map>

#include "runtime/adoptions.hpp"
#include "runtime/clock.hpp"
#include "runtime/engine.hpp"
#include "runtime/host_pool.hpp"

namespace ringlane::detail {

/// One open device. Tasks and resources share it, so its memory can outlast its closing.
struct DeviceState : std::enable_shared_from_this<DeviceState> {
  DeviceState(std::unique_ptr<Backend> opened, const DeviceOptions& device_options)
      : backend(std::move(opened)),
        info(backend->info()),
        shape(backend->shape()),
        options(device_options),
        host_pool(*backend, Memory::host),
        device_pool(*backend, Memory::device),
        executor_pool(shape.on_host() ? host_pool : device_pool),
        clock([this] { return backend->sample_clock(); }),
        trace(options.trace_capacity),
        resident(*backend, host_pool, executor_pool, engine, dispatcher_bell, options.dedicated),
        engine(*this) {}

  /// Whether waiting threads take cores from the workers.
  [[nodiscard]] bool shares_cores() const { return shape.on_host(); }

  /// Of the kernel that has this entry in the executor, or last had it.
  Name name_of_entry(u32 entry) {
    const std::scoped_lock lock(programs_mutex);
    return *entry_names.at(entry);
  }

  const std::unique_ptr<Backend> backend;
  const DeviceInfo info;
  const ExecutorShape shape;
  const DeviceOptions options;
  BlockPool host_pool;
  BlockPool device_pool;
  BlockPool& executor_pool;  ///< Whichever of the two the executor works in.
  DeviceClock clock;
  Trace trace;
  Doorbell dispatcher_bell;
  HostPool threads;
  Graveyard graveyard;
  Resident resident;
  Engine engine;

  std::weak_ptr<DeviceOwner> owner;  ///< Set once, on opening.

  std::mutex programs_mutex;  ///< Guards what follows.
  std::vector<std::weak_ptr<ProgramState>> programs;
  std::map<std::string, Name> names;  ///< Of every kernel that was ever loaded.
  std::map<u32, const Name*> entry_names;

  Adoptions adoptions{*this};
};

}  // namespace ringlane::detail
