#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <ringlane/device.hpp>
#include <string>
#include <vector>

#include "hsa/status.hpp"

namespace ringlane::hsa {

inline constexpr std::uint32_t kMinQueuePackets = 64;
inline constexpr std::uint32_t kMaxQueuePackets = 1U << 17U;
inline constexpr std::uint32_t kWavefrontSize = 32;

class Agent;

/// A region and an AMD memory pool alike.
struct Pool {
  Agent* owner;
  hsa_region_segment_t segment;
  std::uint32_t flags;
  std::size_t size_bytes;

  [[nodiscard]] bool allocates() const { return segment == HSA_REGION_SEGMENT_GLOBAL; }
  [[nodiscard]] bool host_accessible() const;
  [[nodiscard]] bool accessible_from(const Agent& agent) const;
};

/// The CPU agent, which stands for the host, or the kernel agent of one device. Thread-safe.
class Agent {
 public:
  Agent();
  /// `device` is given if it is open already.
  Agent(std::uint32_t node, DeviceInfo info, std::optional<Device> device = {});

  [[nodiscard]] std::uint32_t node() const { return node_; }
  [[nodiscard]] bool is_host() const { return node_ == 0; }
  [[nodiscard]] const DeviceInfo& info() const { return info_; }
  [[nodiscard]] const std::vector<Pool>& pools() const { return pools_; }

  /// Whether it can use any address of the process, as it is.
  [[nodiscard]] bool has_full_profile() const {
    return info_.capabilities.host_memory && info_.capabilities.shared_addresses;
  }
  [[nodiscard]] std::string isa_name() const { return "ringlane:" + info_.target; }

  /// Opens it at the first call, which can take a second. Not for the host.
  const Device& device();

 private:
  std::uint32_t node_;
  DeviceInfo info_;
  std::vector<Pool> pools_;
  std::mutex opening_;
  std::optional<Device> device_;
};

/// Answers an attribute of the agent's instruction set, or refuses it.
void describe_isa(const Agent& agent, hsa_isa_info_t attribute, void* value);

}  // namespace ringlane::hsa
