#include "cli/session.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <utility>

#include "base/output_file.hpp"
#include "cli/crash.hpp"
#include "cli/parse.hpp"
#include "cli/source.hpp"
#include "cli/text.hpp"
#include "io/file.hpp"

namespace ringlane::cli {

Session::Session(std::string device_id, std::string trace_path, Opener opener)
    : device_id_(std::move(device_id)),
      trace_path_(std::move(trace_path)),
      opener_(std::move(opener)) {
  if (tracing()) {
    check_writable(trace_path_);
  }
}

void Session::choose_device_for(const std::string& path) {
  const char* preferred = std::getenv("RINGLANE_DEVICE");
  if (!device_id_.empty() || (preferred != nullptr && *preferred != '\0')) {
    return;
  }
  const bool needs_amd = io::has_extension(path, ".s") || holds_code_object(path);
  if (!needs_amd && !io::has_extension(path, ".cl")) {
    return;
  }
  for (const DeviceInfo& info : Device::list()) {
    // AMD's driver names a GPU after its target.
    if (info.capabilities.opencl_source && (!needs_amd || info.name.starts_with("gfx"))) {
      device_id_ = needs_amd ? info.id : info.backend;  // MPI's ranks take a back end's in turn.
      return;
    }
  }
  refuse(path, needs_amd ? "it needs an AMD GPU with ROCm's OpenCL, and there is none; `inspect` "
                           "and `compile` need only a --target such as gfx90a"
                         : "OpenCL C needs an OpenCL device, and there is none; `ringlane devices` "
                           "says why");
}

const Device& Session::device(DeviceOptions options) {
  options.timestamps = options.timestamps || tracing();
  return open(options);
}

const Device& Session::open(const DeviceOptions& options) {
  if (!device_) {
    report_kernel_crashes();
    device_ = opener_ ? opener_(device_id_, options) : Device::open(device_id_, options);
  }
  return *device_;
}

void Session::write_trace() {
  if (!tracing()) {
    return;
  }
  const TraceSummary summary = device().write_trace(trace_path_);
  if (summary.dropped > 0) {
    warn(fmt::format("'{}' holds the last {} tasks; {} earlier ones were dropped", trace_path_,
                     summary.events, summary.dropped));
  }
}

std::string describe(const Device& device) {
  return fmt::format("{} ({})", device.info().id, device.info().name);
}

}  // namespace ringlane::cli
