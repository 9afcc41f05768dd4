// Which paths a case's tasks took, from Device::report.
#pragma once

#include <functional>
#include <ringlane/device.hpp>
#include <string>
#include <vector>

namespace ringlane::bench {

using Paths = std::vector<KernelReport>;

/// The tasks that were counted between two reports, with the later one's reasons.
Paths paths_since(const Paths& before, const Paths& now);

/// Such as "90% resident, 10% launch".
std::string shares_of(const Paths& paths);

/// Repeats `run` until the device's report has stopped changing, or for a second.
void warm_up(const Device& device, const std::function<void()>& run);

}  // namespace ringlane::bench
