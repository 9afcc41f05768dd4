// Instruction sets and wavefronts. The handle of either is the first agent that has it.
#include <algorithm>
#include <array>

#include "hsa/runtime.hpp"

namespace ringlane::hsa {
namespace {

// Of any ringlane launch.
constexpr std::uint32_t kMaxBlockWidth = 1024;
constexpr std::uint32_t kMaxBlockDepth = 64;
constexpr hsa_dim3_t kMaxGrid{0x7fff'ffff, 0xffff, 0xffff};

constexpr std::uint32_t kLeastFbarriers = 32;  // That hsa.h allows. Only HSAIL has them.

const Agent& agent_of_isa(Runtime& runtime, std::uint64_t handle,
                          hsa_status_t otherwise = HSA_STATUS_ERROR_INVALID_ISA) {
  const Agent* agent = runtime.find_agent(handle);
  require(agent != nullptr && !agent->is_host(), otherwise);
  return *agent;
}

void put_exception_policies(hsa_profile_t profile, uint16_t* mask) {
  require(mask != nullptr && (profile == HSA_PROFILE_BASE || profile == HSA_PROFILE_FULL));
  *mask = 0;
}

}  // namespace

void describe_isa(const Agent& agent, hsa_isa_info_t attribute, void* value) {
  require(value != nullptr);
  const std::uint32_t max_block = agent.info().max_block;
  const auto width = static_cast<std::uint16_t>(std::min(max_block, kMaxBlockWidth));
  const auto depth = static_cast<std::uint16_t>(std::min(max_block, kMaxBlockDepth));
  switch (attribute) {
    // hsa.h leaves the terminator out, but ROCr counts and writes it, and programs rely on that.
    case HSA_ISA_INFO_NAME_LENGTH:
      return put<std::uint32_t>(value, agent.isa_name().size() + 1);
    case HSA_ISA_INFO_NAME:
      std::memcpy(value, agent.isa_name().c_str(), agent.isa_name().size() + 1);
      return;
    case HSA_ISA_INFO_CALL_CONVENTION_COUNT:
      return put<std::uint32_t>(value, 1);
    case HSA_ISA_INFO_CALL_CONVENTION_INFO_WAVEFRONT_SIZE:
      return put<std::uint32_t>(value, kWavefrontSize);
    case HSA_ISA_INFO_CALL_CONVENTION_INFO_WAVEFRONTS_PER_COMPUTE_UNIT:
      return put<std::uint32_t>(value, max_block / kWavefrontSize);
    case HSA_ISA_INFO_MACHINE_MODELS:  // Small, large.
      return put<std::array<bool, 2>>(value, {false, true});
    case HSA_ISA_INFO_PROFILES:  // Base, full.
      return put<std::array<bool, 2>>(value, {true, agent.has_full_profile()});
    case HSA_ISA_INFO_DEFAULT_FLOAT_ROUNDING_MODES:  // Default, zero, near.
    case HSA_ISA_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES:
      return put<std::array<bool, 3>>(value, {false, false, true});
    case HSA_ISA_INFO_FAST_F16_OPERATION:
      return put<bool>(value, false);
    case HSA_ISA_INFO_WORKGROUP_MAX_DIM:
      return put<std::array<std::uint16_t, 3>>(value, {width, width, depth});
    case HSA_ISA_INFO_WORKGROUP_MAX_SIZE:
      return put<std::uint32_t>(value, width);
    case HSA_ISA_INFO_GRID_MAX_DIM:
      return put<hsa_dim3_t>(value, kMaxGrid);
    case HSA_ISA_INFO_GRID_MAX_SIZE:
      return put<std::uint64_t>(value, UINT32_MAX);
    case HSA_ISA_INFO_FBARRIER_MAX_SIZE:
      return put<std::uint32_t>(value, kLeastFbarriers);
    default:
      throw StatusError(HSA_STATUS_ERROR_INVALID_ARGUMENT);
  }
}

extern "C" {

hsa_status_t hsa_isa_from_name(const char* name, hsa_isa_t* isa) {
  return with_runtime([&](Runtime& runtime) {
    require(name != nullptr && isa != nullptr);
    *isa = runtime.isa_named(name);
    require(isa->handle != 0, HSA_STATUS_ERROR_INVALID_ISA_NAME);
  });
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t agent,
                                    hsa_status_t (*callback)(hsa_isa_t isa, void* data),
                                    void* data) {
  return with_runtime([&](Runtime& runtime) {
    const hsa_isa_t isa = runtime.isa_named(runtime.agent(agent).isa_name());
    require(callback != nullptr);
    return isa.handle == 0 ? HSA_STATUS_SUCCESS : callback(isa, data);
  });
}

hsa_status_t hsa_isa_get_info(hsa_isa_t isa, hsa_isa_info_t attribute, uint32_t index,
                              void* value) {
  return with_runtime([&](Runtime& runtime) {
    const Agent& agent = agent_of_isa(runtime, isa.handle);
    require(index == 0, HSA_STATUS_ERROR_INVALID_INDEX);  // There is one call convention.
    describe_isa(agent, attribute, value);
  });
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, hsa_isa_info_t attribute, void* value) {
  return hsa_isa_get_info(isa, attribute, 0, value);
}

hsa_status_t hsa_isa_get_exception_policies(hsa_isa_t isa, hsa_profile_t profile, uint16_t* mask) {
  return with_runtime([&](Runtime& runtime) {
    agent_of_isa(runtime, isa.handle);
    put_exception_policies(profile, mask);
  });
}

hsa_status_t hsa_agent_get_exception_policies(hsa_agent_t agent, hsa_profile_t profile,
                                              uint16_t* mask) {
  return with_runtime([&](Runtime& runtime) {
    runtime.agent(agent);
    put_exception_policies(profile, mask);
  });
}

hsa_status_t hsa_isa_compatible(hsa_isa_t code_object_isa, hsa_isa_t agent_isa, bool* result) {
  return with_runtime([&](Runtime& runtime) {
    const Agent& wanted = agent_of_isa(runtime, code_object_isa.handle);
    const Agent& offered = agent_of_isa(runtime, agent_isa.handle);
    require(result != nullptr);
    *result = wanted.isa_name() == offered.isa_name();
  });
}

hsa_status_t hsa_isa_iterate_wavefronts(
    hsa_isa_t isa, hsa_status_t (*callback)(hsa_wavefront_t wavefront, void* data), void* data) {
  return with_runtime([&](Runtime& runtime) {
    agent_of_isa(runtime, isa.handle);
    require(callback != nullptr);
    return callback({isa.handle}, data);
  });
}

hsa_status_t hsa_wavefront_get_info(hsa_wavefront_t wavefront, hsa_wavefront_info_t attribute,
                                    void* value) {
  return with_runtime([&](Runtime& runtime) {
    agent_of_isa(runtime, wavefront.handle, HSA_STATUS_ERROR_INVALID_WAVEFRONT);
    require(attribute == HSA_WAVEFRONT_INFO_SIZE && value != nullptr);
    put<std::uint32_t>(value, kWavefrontSize);
  });
}

}  // extern "C"
}  // namespace ringlane::hsa
