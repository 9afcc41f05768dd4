// Regions and AMD's memory pools, which are two views of the same Pools.
#include <algorithm>

#include "hsa/attributes.hpp"
#include "hsa/runtime.hpp"

namespace ringlane::hsa {
namespace {

constexpr auto kInvalidPool = static_cast<hsa_status_t>(HSA_STATUS_ERROR_INVALID_MEMORY_POOL);

/// Of dynamic shared memory.
constexpr std::size_t kGroupAlignmentBytes = 16;

/// The attributes that have the same number, type and values in both views.
void describe_pool(const Pool& pool, int attribute, void* value) {
  switch (attribute) {
    case HSA_REGION_INFO_SEGMENT:
      return put<hsa_region_segment_t>(value, pool.segment);
    case HSA_REGION_INFO_GLOBAL_FLAGS:
      return put<std::uint32_t>(value, pool.flags);
    case HSA_REGION_INFO_SIZE:
      return put<std::size_t>(value, pool.size_bytes);
    case HSA_REGION_INFO_RUNTIME_ALLOC_ALLOWED:
      return put<bool>(value, pool.allocates());
    case HSA_REGION_INFO_RUNTIME_ALLOC_GRANULE:
      return put<std::size_t>(value, pool.allocates() ? kGranuleBytes : 0);
    case HSA_REGION_INFO_RUNTIME_ALLOC_ALIGNMENT:
      return put<std::size_t>(value, pool.allocates() ? kGranuleBytes : kGroupAlignmentBytes);
    default:
      throw StatusError(HSA_STATUS_ERROR_INVALID_ARGUMENT);
  }
}

void describe_region(const Pool& pool, int attribute, void* value) {
  switch (attribute) {
    case HSA_REGION_INFO_ALLOC_MAX_SIZE:
      return put<std::size_t>(value, pool.size_bytes);
    case HSA_AMD_REGION_INFO_HOST_ACCESSIBLE:
      return put<bool>(value, pool.host_accessible());
    case HSA_AMD_REGION_INFO_BASE:
      return put<void*>(value, nullptr);
    case HSA_REGION_INFO_ALLOC_MAX_PRIVATE_WORKGROUP_SIZE:
    case HSA_AMD_REGION_INFO_BUS_WIDTH:
    case HSA_AMD_REGION_INFO_MAX_CLOCK_FREQUENCY:
      return put<std::uint32_t>(value, 0);
    default:
      return describe_pool(pool, attribute, value);
  }
}

void allocate_from(Runtime& runtime, const Pool& pool, size_t size, void** ptr) {
  require(ptr != nullptr && size != 0);
  *ptr = runtime.memory.allocate(pool, size);
}

}  // namespace

extern "C" {

hsa_status_t hsa_agent_iterate_regions(hsa_agent_t agent,
                                       hsa_status_t (*callback)(hsa_region_t region, void* data),
                                       void* data) {
  return with_runtime([&](Runtime& runtime) {
    const Agent& user = runtime.agent(agent);
    require(callback != nullptr);
    const auto visit = [&](const Pool& pool) {
      // On a kernel agent, programs take a coarse-grained region to be the device's own memory.
      const bool listed = pool.owner == &user || (pool.flags & HSA_REGION_GLOBAL_FLAG_FINE_GRAINED);
      return listed ? callback({handle_of(&pool)}, data) : HSA_STATUS_SUCCESS;
    };
    const hsa_status_t status = iterate(user.pools(), visit);
    return status != HSA_STATUS_SUCCESS || user.is_host()
               ? status
               : iterate(runtime.agents.front().pools(), visit);
  });
}

hsa_status_t hsa_region_get_info(hsa_region_t region, hsa_region_info_t attribute, void* value) {
  return with_runtime([&](Runtime& runtime) {
    const Pool& pool = runtime.pool(region.handle, HSA_STATUS_ERROR_INVALID_REGION);
    require(value != nullptr);
    describe_region(pool, attribute, value);
  });
}

hsa_status_t hsa_memory_allocate(hsa_region_t region, size_t size, void** ptr) {
  return with_runtime([&](Runtime& runtime) {
    allocate_from(runtime, runtime.pool(region.handle, HSA_STATUS_ERROR_INVALID_REGION), size, ptr);
  });
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(
    hsa_agent_t agent, hsa_status_t (*callback)(hsa_amd_memory_pool_t memory_pool, void* data),
    void* data) {
  return with_runtime([&](Runtime& runtime) {
    const Agent& owner = runtime.agent(agent);
    require(callback != nullptr);
    return iterate(owner.pools(),
                   [&](const Pool& pool) { return callback({handle_of(&pool)}, data); });
  });
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t memory_pool,
                                          hsa_amd_memory_pool_info_t attribute, void* value) {
  return with_runtime([&](Runtime& runtime) {
    const Pool& pool = runtime.pool(memory_pool.handle, kInvalidPool);
    require(value != nullptr);
    switch (static_cast<int>(attribute)) {
      case kPoolLocation:  // 0 for the CPU, and 1 for a GPU.
        return put<std::uint32_t>(value, pool.owner->is_host() ? 0 : 1);
      case kPoolRecommendedGranule:
        return describe_pool(pool, HSA_REGION_INFO_RUNTIME_ALLOC_GRANULE, value);
      case HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL:
        return put<bool>(value, std::ranges::all_of(runtime.agents, [&](const Agent& agent) {
                           return pool.accessible_from(agent);
                         }));
      case HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE:
        return put<std::size_t>(value, pool.allocates() ? pool.size_bytes : 0);
      default:
        return describe_pool(pool, attribute, value);
    }
  });
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent,
                                                hsa_amd_memory_pool_t memory_pool,
                                                hsa_amd_agent_memory_pool_info_t attribute,
                                                void* value) {
  return with_runtime([&](Runtime& runtime) {
    const Agent& user = runtime.agent(agent);
    const Pool& pool = runtime.pool(memory_pool.handle, kInvalidPool);
    require(value != nullptr);
    switch (attribute) {
      case HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS:
        return put<hsa_amd_memory_pool_access_t>(
            value, pool.accessible_from(user) ? HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT
                                              : HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED);
      case HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS:  // ringlane knows no topology.
        return put<std::uint32_t>(value, 0);
      default:  // With no hops, the links are an empty array.
        return require(attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO);
    }
  });
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t memory_pool, size_t size,
                                          uint32_t flags, void** ptr) {
  return with_runtime([&](Runtime& runtime) {
    require(flags == 0);
    allocate_from(runtime, runtime.pool(memory_pool.handle, kInvalidPool), size, ptr);
  });
}

hsa_status_t hsa_amd_memory_lock_to_pool(void* host_ptr, size_t size, hsa_agent_t* agents,
                                         int num_agent, hsa_amd_memory_pool_t pool, uint32_t flags,
                                         void** agent_ptr) {
  return with_runtime([&](Runtime& runtime) {
    require(runtime.pool(pool.handle, kInvalidPool).owner->is_host(), kInvalidPool);
    require(flags == 0);
    return hsa_amd_memory_lock(host_ptr, size, agents, num_agent, agent_ptr);
  });
}

}  // extern "C"
}  // namespace ringlane::hsa
