// Regions, pools and copies.
#include <algorithm>
#include <array>
#include <numeric>

#include "hsa/support.hpp"

namespace ringlane::hsa_test {
namespace {

using Regions = OnAgent;
ON_EACH_AGENT(Regions);

using Numbers = std::vector<std::uint32_t>;

Numbers counting(std::size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 1);
  return numbers;
}

std::vector<hsa_amd_memory_pool_t> pools_of(hsa_agent_t agent) {
  std::vector<hsa_amd_memory_pool_t> pools;
  OK(hsa_amd_agent_iterate_memory_pools(agent, collect, &pools));
  return pools;
}

TEST_P(Regions, EachRegionAllocatesAsItSays) {
  std::vector<hsa_region_t> regions;
  OK(hsa_agent_iterate_regions(agent(), collect, &regions));
  EXPECT_EQ(regions.size(), 4U);
  void* memory = nullptr;
  for (const hsa_region_t region : regions) {
    const auto size = [&](int attribute) {
      return ask<std::size_t>(hsa_region_get_info, region, attribute);
    };
    if (!ask<bool>(hsa_region_get_info, region, HSA_REGION_INFO_RUNTIME_ALLOC_ALLOWED)) {
      EXPECT_EQ(ask<hsa_region_segment_t>(hsa_region_get_info, region, HSA_REGION_INFO_SEGMENT),
                HSA_REGION_SEGMENT_GROUP);
      REFUSED(hsa_memory_allocate(region, 8, &memory), INVALID_ALLOCATION);
      continue;
    }
    memory = allocate(region, 1);
    EXPECT_EQ(reinterpret_cast<u64>(memory) % size(HSA_REGION_INFO_RUNTIME_ALLOC_ALIGNMENT), 0U);
    if (ask<bool>(hsa_region_get_info, region, HSA_AMD_REGION_INFO_HOST_ACCESSIBLE)) {
      std::memset(memory, 1, size(HSA_REGION_INFO_RUNTIME_ALLOC_GRANULE));
    }
    REFUSED(hsa_memory_allocate(region, size(HSA_REGION_INFO_ALLOC_MAX_SIZE) + 1, &memory),
            INVALID_ALLOCATION);
    REFUSED(hsa_memory_allocate(region, 0, &memory), INVALID_ARGUMENT);
    REFUSED(hsa_memory_allocate(region, 8, nullptr), INVALID_ARGUMENT);
  }
  REFUSED(hsa_memory_allocate({}, 8, &memory), INVALID_REGION);
  REFUSED(hsa_region_get_info({}, HSA_REGION_INFO_SIZE, &regions), INVALID_REGION);
  REFUSED(hsa_memory_free(&regions), INVALID_ARGUMENT);
  OK(hsa_memory_free(nullptr));
}

TEST_P(Regions, CopiesGoEveryWayAndAtOffsets) {
  const Numbers given = counting(1000);
  constexpr std::size_t kBytes = 4000;
  auto* first = static_cast<std::uint32_t*>(on_device(kBytes + 12));
  void* second = on_device(kBytes);
  const std::span<std::uint32_t> near = shared<std::uint32_t>(1000);
  Numbers back(1000);
  OK(hsa_memory_copy(first + 3, given.data(), kBytes));
  OK(hsa_memory_assign_agent(first, agent(), HSA_ACCESS_PERMISSION_RW));
  OK(hsa_memory_copy(second, first + 3, kBytes));
  OK(hsa_memory_copy(near.data(), second, kBytes));
  OK(hsa_memory_copy(back.data(), near.data(), kBytes));
  EXPECT_EQ(back, given);

  OK(hsa_amd_memory_fill(first + 4, 77, 2));
  back.resize(4);
  OK(hsa_memory_copy(back.data(), first + 3, 16));
  EXPECT_EQ(back, (Numbers{1, 77, 77, 4}));

  OK(hsa_memory_copy(second, first, 0));
  REFUSED(hsa_memory_copy(nullptr, first, 4), INVALID_ARGUMENT);
  REFUSED(hsa_memory_copy(second, first + 500, kBytes), INVALID_ARGUMENT);
  REFUSED(hsa_amd_memory_fill(back.data(), 0, 1), INVALID_ALLOCATION);
  REFUSED(hsa_memory_assign_agent(first, {}, HSA_ACCESS_PERMISSION_RW), INVALID_AGENT);
  REFUSED(hsa_memory_register(back.data(), 0), INVALID_ARGUMENT);
  OK(hsa_memory_register(nullptr, 0));
}

TEST_P(Regions, PoolsSayWhoCanReachThem) {
  const hsa_agent_t user = agent();
  const auto access = [](hsa_agent_t from, hsa_amd_memory_pool_t pool) {
    hsa_amd_memory_pool_access_t answer{};
    OK(hsa_amd_agent_memory_pool_get_info(from, pool, HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS,
                                          &answer));
    return answer == HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT;
  };
  void* memory = nullptr;
  std::vector<unsigned> flags;
  for (const hsa_amd_memory_pool_t pool : pools_of(cpu_agent())) {
    flags.push_back(
        ask<unsigned>(hsa_amd_memory_pool_get_info, pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS));
    EXPECT_TRUE(access(user, pool));
    OK(hsa_amd_memory_pool_allocate(pool, 64, 0, &memory));
    OK(hsa_amd_agents_allow_access(1, &user, nullptr, memory));
    OK(hsa_amd_memory_pool_free(memory));
  }
  EXPECT_EQ(flags, (std::vector<unsigned>{2, 3, 4}));  // Fine, fine for kernarg, and coarse.

  const hsa_amd_memory_pool_t own = pools_of(user).front();
  const hsa_agent_t host = cpu_agent();
  const bool is_host_memory = GetParam() == "cpu";
  EXPECT_TRUE(access(user, own));
  EXPECT_EQ(access(host, own), is_host_memory);
  EXPECT_EQ(
      ask<bool>(hsa_amd_memory_pool_get_info, own, HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL),
      std::ranges::all_of(all_agents(), [&](hsa_agent_t each) { return access(each, own); }));
  OK(hsa_amd_memory_pool_allocate(own, 64, 0, &memory));
  EXPECT_EQ(hsa_amd_agents_allow_access(1, &host, nullptr, memory),
            is_host_memory ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_ARGUMENT);
  OK(hsa_amd_memory_pool_free(memory));
  REFUSED(hsa_amd_memory_pool_allocate(own, 64, 1, &memory), INVALID_ARGUMENT);
  REFUSED(hsa_amd_memory_pool_allocate({}, 64, 0, &memory), INVALID_MEMORY_POOL);
  REFUSED(hsa_amd_memory_lock_to_pool(&flags, 8, nullptr, 0, own, 0, &memory), INVALID_MEMORY_POOL);
}

TEST_P(Regions, AnAsynchronousCopyWaitsForAllItsSignals) {
  const Numbers given = counting(256);
  Numbers back(256);
  void* there = on_device(1024);
  const std::array gates{signal(), signal()};
  const hsa_signal_t arrived = signal();
  const hsa_signal_t returned = signal();
  OK(hsa_amd_memory_async_copy(there, agent(), given.data(), cpu_agent(), 1024, 2, gates.data(),
                               arrived));
  OK(hsa_amd_memory_async_copy(back.data(), cpu_agent(), there, agent(), 1024, 1, &arrived,
                               returned));
  for (const hsa_signal_t gate : {gates[1], gates[0]}) {
    EXPECT_TRUE(stays(arrived));
    hsa_signal_store_screlease(gate, 0);
  }
  ASSERT_TRUE(ends(returned));
  EXPECT_EQ(back, given);

  const hsa_signal_t overlapped = signal();
  OK(hsa_amd_memory_async_copy(static_cast<char*>(there) + 8, agent(), there, agent(), 512, 0,
                               nullptr, overlapped));
  EXPECT_TRUE(ends(overlapped));

  const hsa_signal_t overran = signal();
  OK(hsa_amd_memory_async_copy(back.data(), cpu_agent(), static_cast<char*>(there) + 8, agent(),
                               1024, 0, nullptr, overran));
  EXPECT_TRUE(ends(overran, -1));
  REFUSED(hsa_amd_memory_async_copy(there, agent(), given.data(), agent(), 8, 0, nullptr, {}),
          INVALID_ARGUMENT);
}

hsa_amd_pointer_info_t pointer_info(const void* pointer, std::vector<u64>* agents = nullptr) {
  hsa_amd_pointer_info_t info{};
  info.size = sizeof info;
  std::uint32_t count = 0;
  hsa_agent_t* list = nullptr;
  OK(hsa_amd_pointer_info(pointer, &info, std::malloc, &count, &list));
  for (std::uint32_t index = 0; agents != nullptr && index < count; ++index) {
    agents->push_back(list[index].handle);
  }
  std::free(list);
  return info;
}

TEST_P(Regions, PointerInfoDescribesTheWholeAllocation) {
  auto* start = static_cast<char*>(on_device(1024));
  int label = 0;
  OK(hsa_amd_pointer_info_set_userdata(start, &label));
  REFUSED(hsa_amd_pointer_info_set_userdata(start + 1, &label), INVALID_ARGUMENT);
  std::vector<u64> agents;
  const hsa_amd_pointer_info_t info = pointer_info(start + 1023, &agents);
  EXPECT_EQ(info.type, HSA_EXT_POINTER_TYPE_HSA);
  EXPECT_EQ(info.agentBaseAddress, start);
  EXPECT_EQ(info.hostBaseAddress, GetParam() == "cpu" ? start : nullptr);
  EXPECT_EQ(info.sizeInBytes, 1024U);
  EXPECT_EQ(info.userData, &label);
  EXPECT_EQ(info.agentOwner.handle, agent().handle);
  EXPECT_EQ(info.global_flags, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
  EXPECT_EQ(std::ranges::count(agents, agent().handle), 1);
  EXPECT_EQ(std::ranges::count(agents, cpu_agent().handle), GetParam() == "cpu" ? 1 : 0);
  EXPECT_EQ(pointer_info(shared<int>().data()).agentOwner.handle, cpu_agent().handle);
}

TEST_P(Regions, PointerInfoTellsLockedMemoryFromUnknown) {
  Numbers own(100);
  void* seen = nullptr;
  OK(hsa_amd_memory_lock(own.data(), 400, nullptr, 0, &seen));
  EXPECT_EQ(pointer_info(&own[50]).type, HSA_EXT_POINTER_TYPE_LOCKED);
  EXPECT_EQ(pointer_info(&own[50]).hostBaseAddress, own.data());
  OK(hsa_amd_memory_unlock(own.data()));
  EXPECT_EQ(pointer_info(&own[50]).type, HSA_EXT_POINTER_TYPE_UNKNOWN);

  // A program built with an older header has a shorter struct.
  hsa_amd_pointer_info_t older{};
  older.size = offsetof(hsa_amd_pointer_info_t, userData);
  older.userData = &older;
  OK(hsa_amd_pointer_info(on_device(1), &older, nullptr, nullptr, nullptr));
  EXPECT_EQ(older.userData, &older);
  REFUSED(hsa_amd_pointer_info(nullptr, &older, nullptr, nullptr, nullptr), INVALID_ARGUMENT);
}

}  // namespace
}  // namespace ringlane::hsa_test
