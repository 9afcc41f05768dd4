#pragma once

#include <functional>
#include <optional>
#include <ringlane/device.hpp>
#include <string>
#include <string_view>

namespace ringlane::cli {

/// The device that --device names and the trace that --trace asks for.
class Session {
 public:
  using Opener = std::function<Device(std::string_view id, const DeviceOptions& options)>;

  /// Any may be empty. Throws Error if the trace could not be written.
  Session(std::string device_id, std::string trace_path, Opener opener = {});

  /// Unless the user named a device, takes the best that can run this file of kernels, if only
  /// OpenCL devices can. Call it before the device is opened. Throws Error if there is none.
  void choose_device_for(const std::string& path);

  /// Opens the device on the first call. If there is to be a trace, it shows every queue.
  const Device& device(DeviceOptions options = {});

  /// The same, but the trace shows only the queues that ask for timestamps.
  const Device& open(const DeviceOptions& options);

  [[nodiscard]] const std::string& device_id() const { return device_id_; }
  [[nodiscard]] bool tracing() const { return !trace_path_.empty(); }

  /// Writes the trace, if one was asked for, and warns if events were dropped.
  void write_trace();

 private:
  std::string device_id_;
  std::string trace_path_;
  Opener opener_;
  std::optional<Device> device_;
};

/// "cuda:0 (NVIDIA H200)", for people.
std::string describe(const Device& device);

}  // namespace ringlane::cli
