// The system's attributes and extensions.
#include <array>

#include "hsa/attributes.hpp"
#include "hsa/runtime.hpp"
#include "hsa/ticks.hpp"

namespace ringlane::hsa {
namespace {

/// The only extension on offer, in version 1.0.
constexpr std::uint16_t kProfiler = HSA_EXTENSION_AMD_PROFILER;

const char* extension_name(std::uint16_t extension) {
  switch (extension) {
    case HSA_EXTENSION_FINALIZER:
      return "HSA_EXTENSION_FINALIZER";
    case HSA_EXTENSION_IMAGES:
      return "HSA_EXTENSION_IMAGES";
    case HSA_EXTENSION_PERFORMANCE_COUNTERS:
      return "HSA_EXTENSION_PERFORMANCE_COUNTERS";
    case HSA_EXTENSION_PROFILING_EVENTS:
      return "HSA_EXTENSION_PROFILING_EVENTS";
    case HSA_EXTENSION_AMD_PROFILER:
      return "HSA_EXTENSION_AMD_PROFILER";
    case HSA_EXTENSION_AMD_LOADER:
      return "HSA_EXTENSION_AMD_LOADER";
    case HSA_EXTENSION_AMD_AQLPROFILE:
      return "HSA_EXTENSION_AMD_AQLPROFILE";
    default:
      throw StatusError(HSA_STATUS_ERROR_INVALID_ARGUMENT);
  }
}

void put_support(std::uint16_t extension, std::uint16_t major, std::uint16_t minor, bool* result) {
  extension_name(extension);
  require(result != nullptr);
  *result = extension == kProfiler && major == 1 && minor == 0;
}

void put_major_support(std::uint16_t extension, std::uint16_t major, std::uint16_t* minor,
                       bool* result) {
  require(minor != nullptr);
  put_support(extension, major, 0, result);
  *minor = 0;
}

}  // namespace

void describe_system(int attribute, void* value) {
  require(value != nullptr);
  switch (attribute) {
    case HSA_SYSTEM_INFO_VERSION_MAJOR:
    case HSA_SYSTEM_INFO_VERSION_MINOR:
      return put<std::uint16_t>(value, 1);
    case HSA_SYSTEM_INFO_TIMESTAMP:
      return put<std::uint64_t>(value, now_ticks());
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY:
      return put<std::uint64_t>(value, kTicksPerSecond);
    case HSA_SYSTEM_INFO_SIGNAL_MAX_WAIT:
      return put<std::uint64_t>(value, UINT64_MAX);
    case HSA_SYSTEM_INFO_ENDIANNESS:
      return put<hsa_endianness_t>(value, HSA_ENDIANNESS_LITTLE);
    case HSA_SYSTEM_INFO_MACHINE_MODEL:
      return put<hsa_machine_model_t>(value, HSA_MACHINE_MODEL_LARGE);
    case HSA_SYSTEM_INFO_EXTENSIONS: {
      std::array<std::uint8_t, 128> bits{};
      bits[kProfiler / 8] = 1U << (kProfiler % 8);
      return put<decltype(bits)>(value, bits);
    }
    case HSA_AMD_SYSTEM_INFO_BUILD_VERSION: {
      static const std::string build = "ringlane " + std::string(version());
      return put<const char*>(value, build.c_str());
    }
    case HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED:
    case HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT:
    case kSystemMwaitxEnabled:
    case kSystemDmaBufSupported:
    case kSystemVirtualMemorySupported:
    case kSystemXnackEnabled:
      return put<bool>(value, false);
    case kSystemExtensionVersionMajor:  // 1.0, which promises none of the later functions.
      return put<std::uint16_t>(value, 1);
    case kSystemExtensionVersionMinor:
      return put<std::uint16_t>(value, 0);
    default:
      throw StatusError(HSA_STATUS_ERROR_INVALID_ARGUMENT);
  }
}

extern "C" {

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void* value) {
  return with_runtime([&](Runtime&) { describe_system(attribute, value); });
}

hsa_status_t hsa_extension_get_name(uint16_t extension, const char** name) {
  return with_runtime([&](Runtime&) {
    require(name != nullptr);
    *name = extension_name(extension);
  });
}

hsa_status_t hsa_system_extension_supported(uint16_t extension, uint16_t version_major,
                                            uint16_t version_minor, bool* result) {
  return with_runtime(
      [&](Runtime&) { put_support(extension, version_major, version_minor, result); });
}

hsa_status_t hsa_system_major_extension_supported(uint16_t extension, uint16_t version_major,
                                                  uint16_t* version_minor, bool* result) {
  return with_runtime(
      [&](Runtime&) { put_major_support(extension, version_major, version_minor, result); });
}

hsa_status_t hsa_agent_extension_supported(uint16_t extension, hsa_agent_t agent,
                                           uint16_t version_major, uint16_t version_minor,
                                           bool* result) {
  return with_runtime([&](Runtime& runtime) {
    runtime.agent(agent);
    put_support(extension, version_major, version_minor, result);
  });
}

hsa_status_t hsa_agent_major_extension_supported(uint16_t extension, hsa_agent_t agent,
                                                 uint16_t version_major, uint16_t* version_minor,
                                                 bool* result) {
  return with_runtime([&](Runtime& runtime) {
    runtime.agent(agent);
    put_major_support(extension, version_major, version_minor, result);
  });
}

hsa_status_t hsa_system_get_major_extension_table(uint16_t extension, uint16_t /*version_major*/,
                                                  size_t /*table_length*/, void* table) {
  return with_runtime([&](Runtime&) {
    extension_name(extension);
    require(table != nullptr);
    return HSA_STATUS_ERROR;  // The profiler has no table.
  });
}

hsa_status_t hsa_system_get_extension_table(uint16_t extension, uint16_t version_major,
                                            uint16_t /*version_minor*/, void* table) {
  return hsa_system_get_major_extension_table(extension, version_major, 0, table);
}

}  // extern "C"
}  // namespace ringlane::hsa
