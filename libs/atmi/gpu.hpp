#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <ringlane/device.hpp>
#include <string>
#include <vector>

#include "compat/code_object.hpp"

namespace ringlane::atmi {

/// What ATMI calls a GPU: any ringlane device, with the modules that were registered for it.
/// Thread-safe.
class Gpu {
 public:
  /// `device` is given if it is open already.
  explicit Gpu(DeviceInfo info, std::optional<Device> device = {});

  [[nodiscard]] const DeviceInfo& info() const { return info_; }

  /// The first call opens the device, and loads its modules.
  const Device& device();

  /// Loads the module now if the device is open. Its kernels replace earlier ones of the same
  /// names.
  void add_module(std::string_view code, const std::string& name);

  /// By its name in the source or in the binary. Null if no module has it.
  compat::KernelPtr find_kernel(const std::string& name);

 private:
  struct Module {
    std::string code;
    std::string name;
  };

  const Device& open();
  void load(std::string_view code, const std::string& name);

  DeviceInfo info_;
  std::mutex mutex_;  // Guards the rest.
  std::optional<Device> device_;
  std::vector<Module> unloaded_;
  std::map<std::string, compat::KernelPtr> kernels_;
};

}  // namespace ringlane::atmi
