#include "api/gpu_probe.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/library.hpp"

namespace ringlane::detail {
namespace {

/// This needs no driver.
bool pci_bus_has_nvidia_gpu() {
  const auto starts_with = [](const std::filesystem::path& file, const char* prefix) {
    std::string word;
    return std::ifstream(file) >> word && word.starts_with(prefix);
  };
  constexpr const char* kNvidia = "0x10de";
  constexpr const char* kDisplayController = "0x03";
  std::error_code absent;
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", absent)) {
    if (starts_with(device.path() / "vendor", kNvidia) &&
        starts_with(device.path() / "class", kDisplayController)) {
      return true;
    }
  }
  return false;
}

/// WSL and some containers show no PCI bus.
bool driver_has_gpu() {
  constexpr int kStubLibrary = 34;  // Values of CUresult.
  constexpr int kNoDevice = 100;
  const auto driver = SharedLibrary::try_load("libcuda.so.1");
  auto* start = driver ? driver->find<int(unsigned)>("cuInit") : nullptr;
  const int result = start != nullptr ? start(0) : kNoDevice;
  return result != kNoDevice && result != kStubLibrary;
}

}  // namespace

bool has_nvidia_gpu() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool hidden = visible != nullptr && (*visible == '\0' || *visible == '-');
  return !hidden && (pci_bus_has_nvidia_gpu() || driver_has_gpu());
}

}  // namespace ringlane::detail
