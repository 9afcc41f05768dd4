// What the API does with memory once it is allocated.
#include <algorithm>
#include <span>

#include "hsa/runtime.hpp"

namespace ringlane::hsa {
namespace {

hsa_amd_pointer_info_t describe_range(const Runtime& runtime, const AddressSpace::Range& range) {
  const Pool& pool = range.pool != nullptr ? *range.pool : runtime.agents.front().pools().front();
  hsa_amd_pointer_info_t info{};
  info.type = range.pool != nullptr ? HSA_EXT_POINTER_TYPE_HSA : HSA_EXT_POINTER_TYPE_LOCKED;
  info.agentBaseAddress = range.start;
  info.hostBaseAddress = pool.host_accessible() ? range.start : nullptr;
  info.sizeInBytes = range.size_bytes;
  info.userData = range.user_data;
  info.agentOwner = {handle_of(pool.owner)};
  info.global_flags = pool.flags;
  return info;
}

std::vector<hsa_agent_t> agents_that_reach(const Runtime& runtime,
                                           const AddressSpace::Range& range) {
  std::vector<hsa_agent_t> agents;
  for (const Agent& agent : runtime.agents) {
    if (range.pool == nullptr || range.pool->accessible_from(agent)) {
      agents.push_back({handle_of(&agent)});
    }
  }
  return agents;
}

}  // namespace

extern "C" {

hsa_status_t hsa_memory_free(void* ptr) {
  return with_runtime([&](Runtime& runtime) {
    if (ptr != nullptr) {
      runtime.memory.free(ptr);
    }
  });
}

hsa_status_t hsa_amd_memory_pool_free(void* ptr) { return hsa_memory_free(ptr); }

hsa_status_t hsa_memory_copy(void* dst, const void* src, size_t size) {
  return with_runtime([&](Runtime& runtime) {
    require(dst != nullptr && src != nullptr);
    runtime.memory.copy(dst, src, size);
  });
}

hsa_status_t hsa_amd_memory_async_copy(void* dst, hsa_agent_t dst_agent, const void* src,
                                       hsa_agent_t src_agent, size_t size, uint32_t num_dep_signals,
                                       const hsa_signal_t* dep_signals,
                                       hsa_signal_t completion_signal) {
  return with_runtime([&](Runtime& runtime) {
    require(dst != nullptr && src != nullptr && completion_signal.handle != 0);
    require(num_dep_signals == 0 || dep_signals != nullptr);
    runtime.agent(dst_agent);
    runtime.agent(src_agent);
    const SignalPtr completion = runtime.signals.at(completion_signal.handle);
    std::vector<SignalPtr> dependencies;
    for (const hsa_signal_t signal : std::span{dep_signals, num_dep_signals}) {
      dependencies.push_back(runtime.signals.at(signal.handle));
    }
    // hsa_shut_down waits for the copier, so the memory outlives it.
    runtime.copier->after_zeros(std::move(dependencies), [=, &memory = runtime.memory] {
      try {
        memory.copy(dst, src, size);
        complete(completion);
      } catch (const std::exception& error) {
        report(error);
        complete_with_error(completion);
      }
    });
  });
}

hsa_status_t hsa_amd_memory_fill(void* ptr, uint32_t value, size_t count) {
  return with_runtime([&](Runtime& runtime) {
    require(ptr != nullptr && handle_of(ptr) % sizeof value == 0);
    runtime.memory.fill(ptr, value, count);
  });
}

// Memory never moves, and whoever can reach it always may: the next two only check.

hsa_status_t hsa_memory_assign_agent(void* ptr, hsa_agent_t agent, hsa_access_permission_t access) {
  return with_runtime([&](Runtime& runtime) {
    runtime.agent(agent);
    require(ptr != nullptr);
    require(access >= HSA_ACCESS_PERMISSION_RO && access <= HSA_ACCESS_PERMISSION_RW);
  });
}

hsa_status_t hsa_amd_agents_allow_access(uint32_t num_agents, const hsa_agent_t* agents,
                                         const uint32_t* flags, const void* ptr) {
  return with_runtime([&](Runtime& runtime) {
    const Pool* pool = runtime.memory.pool_of(ptr);
    require(num_agents != 0 && agents != nullptr && flags == nullptr && pool != nullptr);
    for (const hsa_agent_t agent : std::span{agents, num_agents}) {
      require(pool->accessible_from(runtime.agent(agent)));
    }
  });
}

hsa_status_t hsa_memory_register(void* ptr, size_t size) {
  return with_runtime([&](Runtime& runtime) {
    require(ptr == nullptr || size != 0);
    if (ptr != nullptr && !runtime.memory.knows(ptr, size)) {
      runtime.memory.lock(ptr, size);
    }
  });
}

hsa_status_t hsa_memory_deregister(void* ptr, size_t /*size*/) {
  return hsa_amd_memory_unlock(ptr);
}

hsa_status_t hsa_amd_memory_lock(void* host_ptr, size_t size, hsa_agent_t* agents, int num_agent,
                                 void** agent_ptr) {
  return with_runtime([&](Runtime& runtime) {
    require(host_ptr != nullptr && size != 0 && agent_ptr != nullptr);
    require(agents == nullptr ? num_agent == 0 : num_agent > 0);
    for (const hsa_agent_t agent : std::span(agents, num_agent)) {
      runtime.agent(agent);
    }
    runtime.memory.lock(host_ptr, size);
    *agent_ptr = host_ptr;
  });
}

hsa_status_t hsa_amd_memory_unlock(void* host_ptr) {
  return with_runtime([&](Runtime& runtime) { runtime.memory.unlock(host_ptr); });
}

hsa_status_t hsa_amd_pointer_info(const void* ptr, hsa_amd_pointer_info_t* info,
                                  void* (*alloc)(size_t), uint32_t* num_agents_accessible,
                                  hsa_agent_t** accessible) {
  return with_runtime([&](Runtime& runtime) {
    require(ptr != nullptr && info != nullptr && info->size >= sizeof info->size);
    const auto range = runtime.memory.range_at(ptr);
    hsa_amd_pointer_info_t answer =
        range ? describe_range(runtime, *range) : hsa_amd_pointer_info_t{};
    // The caller's struct may be of an older or a newer version.
    answer.size = std::min<std::uint32_t>(info->size, sizeof answer);
    std::memcpy(info, &answer, answer.size);

    if (alloc != nullptr && num_agents_accessible != nullptr && accessible != nullptr) {
      const auto agents = range ? agents_that_reach(runtime, *range) : std::vector<hsa_agent_t>{};
      *accessible =
          range ? static_cast<hsa_agent_t*>(alloc(std::span(agents).size_bytes())) : nullptr;
      require(!range || *accessible != nullptr, HSA_STATUS_ERROR_OUT_OF_RESOURCES);
      std::ranges::copy(agents, *accessible);
      *num_agents_accessible = agents.size();
    }
  });
}

hsa_status_t hsa_amd_pointer_info_set_userdata(const void* ptr, void* userdata) {
  return with_runtime([&](Runtime& runtime) { runtime.memory.set_user_data(ptr, userdata); });
}

}  // extern "C"
}  // namespace ringlane::hsa
