// Finding devices, and opening and closing them.
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "api/gpu_probe.hpp"
#include "runtime/access.hpp"
#include "runtime/device_state.hpp"

namespace ringlane {
namespace {

struct Survey {
  std::vector<std::pair<DeviceInfo, const detail::BackendFactory*>> devices;
  std::vector<std::string> absent;
};

/// Asks the back end called `only`, or all until they have given `enough` devices. Asking one
/// starts its drivers, which takes a while.
Survey survey(std::string_view only = {}, std::size_t enough = SIZE_MAX) {
  Survey found;
  for (const detail::BackendFactory& factory : detail::backend_factories()) {
    if ((!only.empty() && only != factory.name) || found.devices.size() >= enough) {
      continue;
    }
    try {
      for (DeviceInfo& info : factory.list()) {
        found.devices.emplace_back(std::move(info), &factory);
      }
    } catch (const Error& error) {
      found.absent.push_back(fmt::format("{}: {}", factory.name, error.what()));
    }
  }
  return found;
}

[[noreturn]] void refuse_id(std::string_view id) {
  const Survey all = survey();
  std::string choices;
  for (std::size_t index = 0; index < all.devices.size(); ++index) {
    choices += fmt::format("{}{} ({})", index == 0 ? "" : ", ", all.devices[index].first.id, index);
  }
  for (const std::string& reason : all.absent) {
    choices += "; " + reason;
  }
  throw Error(ErrorCode::invalid_argument,
              fmt::format("there is no device '{}'; choose from {}", id, choices));
}

/// The CPU runs the same kernels, only far more slowly, so nothing else would show the mistake.
void warn_of_unused_gpu(const std::string& reason) {
  static std::once_flag once;
  std::call_once(once, [&] {
    if (detail::has_nvidia_gpu()) {
      std::fprintf(stderr,
                   "ringlane: warning: running on the CPU, since this machine's GPU cannot be used "
                   "(%s). To choose the CPU, set RINGLANE_DEVICE=cpu.\n",
                   reason.c_str());
    }
  });
}

std::pair<DeviceInfo, const detail::BackendFactory*> find_device(std::string_view given) {
  std::string id;
  for (const unsigned char letter : given) {
    if (std::isspace(letter) == 0) {
      id += static_cast<char>(std::tolower(letter));
    }
  }
  const bool by_index = id.find_first_not_of("0123456789") == std::string::npos;
  const Survey found = by_index ? survey("", std::strtoull(id.c_str(), nullptr, 10) + 1)
                                : survey(id.substr(0, id.find(':')));
  if (id.empty() && !found.absent.empty()) {
    warn_of_unused_gpu(found.absent.front());
  }
  for (std::size_t index = 0; index < found.devices.size(); ++index) {
    const DeviceInfo& info = found.devices[index].first;
    if (by_index ? id.empty() || id == std::to_string(index)
                 : id == info.id || id == info.backend || id == info.id + ":0") {
      return found.devices[index];
    }
  }
  refuse_id(given);
}

}  // namespace

std::string_view version() { return RINGLANE_VERSION; }

std::vector<DeviceInfo> Device::list() {
  std::vector<DeviceInfo> devices;
  for (auto& [info, factory] : survey().devices) {
    devices.push_back(std::move(info));
  }
  return devices;
}

std::vector<std::string> Device::absent_backends() { return survey().absent; }

Device Device::open(std::string_view id, const DeviceOptions& options) {
  if (const char* preferred = std::getenv("RINGLANE_DEVICE"); id.empty() && preferred != nullptr) {
    id = preferred;
  }
  const auto [info, factory] = find_device(id);
  constexpr std::uint32_t kMaxWorkers = 1024;
  if (options.workers > kMaxWorkers) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("{}: {} workers are too many; ask for at most {}", info.id,
                            options.workers, kMaxWorkers));
  }
  auto state = std::make_shared<detail::DeviceState>(factory->open(info, options), options);
  Device device;
  device.owner_ = std::make_shared<detail::DeviceOwner>(state);
  return device;
}

Device Device::open(std::size_t index, const DeviceOptions& options) {
  return open(std::to_string(index), options);
}

void detail::refuse_empty(const char* type) {
  throw Error(ErrorCode::invalid_argument,
              fmt::format("this {} is empty: it was default-constructed or moved from", type));
}

}  // namespace ringlane
