#include <fmt/core.h>

#include <ringlane/device.hpp>

#include "cli/command.hpp"
#include "cli/text.hpp"

namespace ringlane::cli {
namespace {

class DevicesCommand final : public Command {
 public:
  Usage usage() override {
    return {.name = "devices", .summary = "List the devices, best first", .uses_device = false};
  }

  Result run(Session& /*session*/) override {
    std::vector<Json> devices;
    std::vector<Row> rows{
        {"index", "id", "name", "target", "compute units", "max block", "shared memory", "memory"}};
    std::vector<Row> platforms{{"index", "id", "platform", "version", "address bits"}};
    for (const DeviceInfo& info : Device::list()) {
      if (!info.platform.empty()) {
        platforms.push_back({std::to_string(devices.size()), info.id, info.platform, info.version,
                             std::to_string(info.address_bits)});
      }
      rows.push_back({std::to_string(devices.size()), info.id, info.name, info.target,
                      std::to_string(info.compute_units), std::to_string(info.max_block),
                      format_bytes(info.max_shared_bytes), format_bytes(info.memory_bytes)});
      devices.push_back(Json::object({{"index", devices.size()},
                                      {"id", info.id},
                                      {"backend", info.backend},
                                      {"name", info.name},
                                      {"target", info.target},
                                      {"compute_units", info.compute_units},
                                      {"max_block", info.max_block},
                                      {"max_shared_bytes", info.max_shared_bytes},
                                      {"memory_bytes", info.memory_bytes},
                                      {"platform", info.platform},
                                      {"version", info.version},
                                      {"address_bits", info.address_bits}}));
    }
    std::string text = format_table(rows, "rlllrrrr");
    if (platforms.size() > 1) {
      text += '\n' + format_table(platforms, "rlllr");
    }
    std::vector<Json> absent;
    for (const std::string& reason : Device::absent_backends()) {
      text += fmt::format("{}not available, {}\n", absent.empty() ? "\n" : "", reason);
      absent.emplace_back(reason);
    }
    return {Json::object({{"devices", devices}, {"absent", absent}}), text};
  }
};

}  // namespace

std::unique_ptr<Command> make_devices_command() { return std::make_unique<DevicesCommand>(); }

}  // namespace ringlane::cli
