// A new process with empty caches, which opens the device, compiles one kernel and runs it.
#pragma once

#include <cstdint>
#include <string>

#include "harness.hpp"
#include "workloads.hpp"

namespace ringlane::bench {

/// The sub-command that is such a process.
inline constexpr const char* kFirstKernelCommand = "first-kernel";

struct FirstKernelOptions {
  std::string device{};
  bool baseline = false;  ///< Through NVRTC and the driver, without ringlane.
};

/// Throws unless the kernel gives the right result.
void run_first_kernel(const FirstKernelOptions& options);

/// Times whole processes that do that.
Result cold_start(const Device& device);

/// Compiles `source` with NVRTC, and runs its kernel `name` as one block over a copy of `values`.
Values run_through_nvrtc(const std::string& device_id, const char* source, const char* name,
                         Values values);

}  // namespace ringlane::bench
