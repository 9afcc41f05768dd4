#pragma once

#include <atmi_runtime.h>

#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "atmi/error.hpp"
#include "atmi/gpu.hpp"
#include "atmi/kernel.hpp"
#include "atmi/memory.hpp"
#include "atmi/program_memory.hpp"
#include "atmi/scheduler.hpp"

namespace ringlane::atmi {

/// All that lives from atmi_init to atmi_finalize. Thread-safe.
class Runtime {
 public:
  /// Throws Error outside those two calls.
  static Runtime& current();

  /// The device that Device::open() gives, which the first call opens, and its back end's others
  /// unless RINGLANE_DEVICE names it.
  std::deque<Gpu>& gpus();
  /// -1 is the first. Throws Error if there is no such GPU.
  Gpu& gpu(int id);
  atmi_machine_t& machine();
  /// Null if kernels can use all of the process's memory as it is. Call gpus() first.
  ProgramMemory* program_memory() { return program_memory_ ? &*program_memory_ : nullptr; }

 private:
  void find_gpus();
  void describe_machine();

  std::once_flag found_;
  std::deque<Gpu> gpus_;
  std::optional<ProgramMemory> program_memory_;
  std::deque<atmi_memory_t> memories_;
  std::vector<atmi_device_t> devices_;
  atmi_machine_t machine_{};

 public:  // These come last, since they refer to the GPUs.
  KernelTable kernels;
  Allocations allocations;
  Scheduler scheduler;
};

/// Prints the exception that is being handled, since a status cannot carry it.
void report_failure(const char* function);

/// The body of a function of the API.
template <class Body>
atmi_status_t with_runtime(const char* function, Body body) {
  try {
    body(Runtime::current());
    return ATMI_STATUS_SUCCESS;
  } catch (...) {
    report_failure(function);
    return ATMI_STATUS_ERROR;
  }
}

}  // namespace ringlane::atmi
