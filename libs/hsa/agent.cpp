// Agents and their attributes.
#include "hsa/agent.hpp"

#include <hsa/hsa_ext_image.h>
#include <ringlane/hsa/clock_counters.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "hsa/attributes.hpp"
#include "hsa/runtime.hpp"
#include "hsa/ticks.hpp"

namespace ringlane::hsa {
namespace {

/// Only advice: each queue costs a host thread, and more than this still work.
constexpr std::uint32_t kMaxQueues = 256;

DeviceInfo describe_host() {
  DeviceInfo host{.id = "host", .name = "host"};
  host.compute_units = std::thread::hardware_concurrency();
  host.memory_bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  host.capabilities.host_memory = true;
  host.capabilities.shared_addresses = true;
  return host;
}

hsa_amd_clock_counters_t read_counters(Agent& agent) {
  if (agent.is_host()) {
    const std::uint64_t raw_ns = read_ns(CLOCK_MONOTONIC_RAW);
    return {raw_ns, raw_ns, now_ticks(), kTicksPerSecond};
  }
  const Device& device = agent.device();
  const std::uint64_t before = now_ticks();
  const ClockReading reading = device.read_clock();
  // The device's time is mapped with an error, which must not put it outside this call.
  const std::uint64_t ticks = std::clamp(reading.system_ns / kNsPerTick, before, now_ticks());
  return {reading.device_ns, reading.cpu_ns, ticks, kTicksPerSecond};
}

void put_name(void* value, const std::string& name) {
  std::array<char, 64> padded{};
  name.copy(padded.data(), padded.size() - 1);
  put<decltype(padded)>(value, padded);
}

void describe_agent(Runtime& runtime, Agent& agent, int attribute, void* value) {
  const bool host = agent.is_host();
  switch (attribute) {
    case HSA_AGENT_INFO_NAME:
      return put_name(value, agent.info().id);
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
      return put_name(value, agent.info().name);
    case HSA_AGENT_INFO_VENDOR_NAME:
      return put_name(value, "ringlane");
    case HSA_AMD_AGENT_INFO_UUID:
      return put<char[7]>(value, host ? "CPU-XX" : "GPU-XX");  // What an agent without one says.
    case HSA_AGENT_INFO_FEATURE:
      return put<hsa_agent_feature_t>(
          value, host ? HSA_AGENT_FEATURE_AGENT_DISPATCH : HSA_AGENT_FEATURE_KERNEL_DISPATCH);
    case HSA_AGENT_INFO_DEVICE:  // Programs look for a GPU to run kernels on.
      return put<hsa_device_type_t>(value, host ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    case HSA_AGENT_INFO_MACHINE_MODEL:
      return put<hsa_machine_model_t>(value, HSA_MACHINE_MODEL_LARGE);
    case HSA_AGENT_INFO_PROFILE:
      return put<hsa_profile_t>(value,
                                agent.has_full_profile() ? HSA_PROFILE_FULL : HSA_PROFILE_BASE);
    case HSA_AGENT_INFO_DEFAULT_FLOAT_ROUNDING_MODE:
      return put<hsa_default_float_rounding_mode_t>(value, HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR);
    case HSA_AGENT_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES:
      return put<std::uint32_t>(value, HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR);
    case HSA_AGENT_INFO_FAST_F16_OPERATION:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES:
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS:
      return put<bool>(value, false);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE:
      return put<std::uint32_t>(value, kWavefrontSize);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
      return describe_isa(agent, HSA_ISA_INFO_WORKGROUP_MAX_DIM, value);
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE:
      return describe_isa(agent, HSA_ISA_INFO_WORKGROUP_MAX_SIZE, value);
    case HSA_AGENT_INFO_GRID_MAX_DIM:
      return describe_isa(agent, HSA_ISA_INFO_GRID_MAX_DIM, value);
    case HSA_AGENT_INFO_FBARRIER_MAX_SIZE:
      return describe_isa(agent, HSA_ISA_INFO_FBARRIER_MAX_SIZE, value);
    case HSA_AGENT_INFO_GRID_MAX_SIZE:
      return put<std::uint32_t>(value, UINT32_MAX);
    case HSA_AGENT_INFO_QUEUES_MAX:
      return put<std::uint32_t>(value, kMaxQueues);
    case HSA_AGENT_INFO_QUEUE_MIN_SIZE:
      return put<std::uint32_t>(value, kMinQueuePackets);
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE:
      return put<std::uint32_t>(value, kMaxQueuePackets);
    case HSA_AGENT_INFO_QUEUE_TYPE:
      return put<hsa_queue_type32_t>(value, HSA_QUEUE_TYPE_MULTI);
    case HSA_AGENT_INFO_NODE:
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID:
      return put<std::uint32_t>(value, agent.node());
    case HSA_AGENT_INFO_CACHE_SIZE:
      return put<std::array<std::uint32_t, 4>>(value, {});
    case HSA_AGENT_INFO_ISA:
      return put<hsa_isa_t>(value, runtime.isa_named(agent.isa_name()));
    case HSA_AGENT_INFO_EXTENSIONS:
      return describe_system(HSA_SYSTEM_INFO_EXTENSIONS, value);
    case HSA_AGENT_INFO_VERSION_MAJOR:
      return describe_system(HSA_SYSTEM_INFO_VERSION_MAJOR, value);
    case HSA_AGENT_INFO_VERSION_MINOR:
      return describe_system(HSA_SYSTEM_INFO_VERSION_MINOR, value);
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
      return put<std::uint32_t>(value, agent.info().compute_units);
    case HSA_AMD_AGENT_INFO_CLOCK_COUNTERS:
      return put<hsa_amd_clock_counters_t>(value, read_counters(agent));
    case HSA_AMD_AGENT_INFO_HDP_FLUSH:
      return put<hsa_amd_hdp_flush_t>(value, {});
    case kAgentMemoryAvailable:
      return put<std::uint64_t>(value, runtime.memory.available_bytes(agent));
    case kAgentTimestampFrequency:
      return put<std::uint64_t>(value, kTicksPerSecond);
    case kAgentNearestCpu:
      return put<hsa_agent_t>(value, {handle_of(&runtime.agents.front())});
    case kAgentXccCount:  // Programs divide the compute units by it.
      return put<std::uint32_t>(value, 1);
    case kAgentMemoryProperties:  // Flags, of which none is set.
    case kAgentAqlExtensions:
    case kAgentScratchLimitMax:
    case kAgentScratchLimitCurrent:
      return put<std::uint64_t>(value, 0);
    // There are no images. The header says size_t, but ROCr writes 32 bits and programs expect
    // that.
    case HSA_EXT_AGENT_INFO_IMAGE_3D_MAX_ELEMENTS:
      return put<std::array<std::uint32_t, 3>>(value, {});
    case HSA_EXT_AGENT_INFO_IMAGE_2D_MAX_ELEMENTS:
    case HSA_EXT_AGENT_INFO_IMAGE_2DA_MAX_ELEMENTS:
    case HSA_EXT_AGENT_INFO_IMAGE_2DDEPTH_MAX_ELEMENTS:
    case HSA_EXT_AGENT_INFO_IMAGE_2DADEPTH_MAX_ELEMENTS:
      return put<std::array<std::uint32_t, 2>>(value, {});
    case HSA_EXT_AGENT_INFO_IMAGE_1D_MAX_ELEMENTS:
    case HSA_EXT_AGENT_INFO_IMAGE_1DA_MAX_ELEMENTS:
    case HSA_EXT_AGENT_INFO_IMAGE_1DB_MAX_ELEMENTS:
    case HSA_EXT_AGENT_INFO_IMAGE_ARRAY_MAX_LAYERS:
    case HSA_EXT_AGENT_INFO_MAX_IMAGE_RD_HANDLES:
    case HSA_EXT_AGENT_INFO_MAX_IMAGE_RORW_HANDLES:
    case HSA_EXT_AGENT_INFO_MAX_SAMPLER_HANDLERS:
    // Facts of AMD's hardware, or ones that ringlane does not know.
    case HSA_AMD_AGENT_INFO_CHIP_ID:
    case HSA_AMD_AGENT_INFO_CACHELINE_SIZE:
    case HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY:
    case HSA_AMD_AGENT_INFO_MAX_ADDRESS_WATCH_POINTS:
    case HSA_AMD_AGENT_INFO_BDFID:
    case HSA_AMD_AGENT_INFO_MEMORY_WIDTH:
    case HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY:
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU:
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU:
    case HSA_AMD_AGENT_INFO_NUM_SHADER_ENGINES:
    case HSA_AMD_AGENT_INFO_NUM_SHADER_ARRAYS_PER_SE:
    case HSA_AMD_AGENT_INFO_DOMAIN:
    case HSA_AMD_AGENT_INFO_ASIC_REVISION:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT:
    case kAgentAsicFamily:
    case kAgentMicrocodeVersion:
    case kAgentSdmaMicrocodeVersion:
    case kAgentSdmaEngines:
    case kAgentSdmaXgmiEngines:
    case kAgentIommuSupport:
    case kAgentDriverUid:
      return put<std::uint32_t>(value, 0);
    default:
      throw StatusError(HSA_STATUS_ERROR_INVALID_ARGUMENT);
  }
}

}  // namespace

bool Pool::host_accessible() const { return allocates() && owner->has_full_profile(); }

bool Pool::accessible_from(const Agent& agent) const {
  return owner == &agent || owner->is_host() || (host_accessible() && agent.has_full_profile());
}

// The same three pools as ROCr's, since programs pick one by its exact flags.
Agent::Agent() : node_(0), info_(describe_host()) {
  constexpr std::uint32_t kFine = HSA_REGION_GLOBAL_FLAG_FINE_GRAINED;
  constexpr std::uint32_t kCoarse = HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED;
  for (const std::uint32_t flags : {kFine, kFine | HSA_REGION_GLOBAL_FLAG_KERNARG, kCoarse}) {
    pools_.push_back({this, HSA_REGION_SEGMENT_GLOBAL, flags, info_.memory_bytes});
  }
}

Agent::Agent(std::uint32_t node, DeviceInfo info, std::optional<Device> device)
    : node_(node),
      info_(std::move(info)),
      pools_{{this, HSA_REGION_SEGMENT_GLOBAL, HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED,
              info_.memory_bytes},
             {this, HSA_REGION_SEGMENT_GROUP, 0, info_.max_shared_bytes}},
      device_(std::move(device)) {}

const Device& Agent::device() {
  const std::scoped_lock lock(opening_);
  if (!device_) {
    // Opening the best device by default warns if that is the CPU beside an unusable GPU.
    device_ = node_ == 1 ? Device::open() : Device::open(info_.id);
  }
  return *device_;
}

extern "C" {

hsa_status_t hsa_iterate_agents(hsa_status_t (*callback)(hsa_agent_t agent, void* data),
                                void* data) {
  return with_runtime([&](Runtime& runtime) {
    require(callback != nullptr);
    return iterate(runtime.agents,
                   [&](Agent& agent) { return callback({handle_of(&agent)}, data); });
  });
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* value) {
  return with_runtime([&](Runtime& runtime) {
    Agent& described = runtime.agent(agent);
    require(value != nullptr);
    describe_agent(runtime, described, attribute, value);
  });
}

// ringlane knows no device's caches.
hsa_status_t hsa_agent_iterate_caches(hsa_agent_t agent,
                                      hsa_status_t (*callback)(hsa_cache_t cache, void* data),
                                      void* /*data*/) {
  return with_runtime([&](Runtime& runtime) {
    runtime.agent(agent);
    require(callback != nullptr);
  });
}

hsa_status_t hsa_cache_get_info(hsa_cache_t /*cache*/, hsa_cache_info_t /*attribute*/,
                                void* /*value*/) {
  return with_runtime([](Runtime&) { return HSA_STATUS_ERROR_INVALID_CACHE; });
}

}  // extern "C"
}  // namespace ringlane::hsa
