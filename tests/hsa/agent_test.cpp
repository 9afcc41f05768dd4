// Agents, their instruction sets and their clocks.
#include <ringlane/hsa/clock_counters.h>

#include <algorithm>
#include <array>

#include "hsa/support.hpp"

namespace ringlane::hsa_test {
namespace {

using AgentList = Hsa;
using Agents = OnAgent;
ON_EACH_AGENT(Agents);

TEST_F(AgentList, TheCpuAgentComesFirstAndACallbackCanEndTheWalk) {
  EXPECT_EQ(ask<hsa_device_type_t>(hsa_agent_get_info, cpu_agent(), HSA_AGENT_INFO_DEVICE),
            HSA_DEVICE_TYPE_CPU);
  EXPECT_EQ(all_agents().size(), kernel_agent_names().size() + 1);
  int visits = 0;
  const auto stop = [](hsa_agent_t, void* count) {
    ++*static_cast<int*>(count);
    return HSA_STATUS_INFO_BREAK;
  };
  EXPECT_EQ(hsa_iterate_agents(stop, &visits), HSA_STATUS_INFO_BREAK);
  EXPECT_EQ(visits, 1);
  REFUSED(hsa_iterate_agents(nullptr, nullptr), INVALID_ARGUMENT);
}

TEST_P(Agents, EveryAttributeIsAnsweredInItsOwnSize) {
  const auto size_of = [](int attribute) {
    std::array<std::uint8_t, 256> bytes{};
    bytes.fill(0xa5);
    OK(hsa_agent_get_info(agent(), static_cast<hsa_agent_info_t>(attribute), &bytes));
    return bytes.rend() -
           std::find_if(bytes.rbegin(), bytes.rend(), [](int b) { return b != 0xa5; });
  };
  // From HSA_AGENT_INFO_NAME on, as the header gives their types.
  const std::array sizes{64, 64, 4, 4, 4, 4,  4, 6,   4, 12, 4, 4, 4,
                         4,  4,  4, 4, 4, 16, 8, 128, 2, 2,  4, 1};
  for (int attribute = 0; const int size : sizes) {
    EXPECT_EQ(size_of(attribute), size) << attribute;
    ++attribute;
  }
  for (int attribute = HSA_AMD_AGENT_INFO_CHIP_ID;
       attribute <= HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT; ++attribute) {
    EXPECT_GT(size_of(attribute), 0) << attribute;
  }
  EXPECT_EQ(ask<hsa_device_type_t>(hsa_agent_get_info, agent(), HSA_AGENT_INFO_DEVICE),
            HSA_DEVICE_TYPE_GPU);
  EXPECT_GE(ask<unsigned>(hsa_agent_get_info, agent(), HSA_AGENT_INFO_WORKGROUP_MAX_SIZE), 256U);

  u64 word = 0;
  REFUSED(hsa_agent_get_info({1}, HSA_AGENT_INFO_NODE, &word), INVALID_AGENT);
  REFUSED(hsa_agent_get_info(agent(), HSA_AGENT_INFO_NODE, nullptr), INVALID_ARGUMENT);
  REFUSED(hsa_agent_get_info(agent(), static_cast<hsa_agent_info_t>(25), &word), INVALID_ARGUMENT);
  REFUSED(hsa_agent_iterate_caches(agent(), nullptr, nullptr), INVALID_ARGUMENT);
  REFUSED(hsa_cache_get_info({}, HSA_CACHE_INFO_SIZE, &word), INVALID_CACHE);
}

TEST_P(Agents, HasOneIsaThatItsNameFinds) {
  std::vector<hsa_isa_t> isas;
  OK(hsa_agent_iterate_isas(agent(), collect, &isas));
  OK(hsa_agent_iterate_isas(cpu_agent(), collect, &isas));
  ASSERT_EQ(isas.size(), 1U);
  hsa_isa_t named{};
  OK(hsa_isa_from_name(isa_name_of(agent()).c_str(), &named));
  EXPECT_EQ(named.handle, isas[0].handle);
  bool compatible = false;
  OK(hsa_isa_compatible(named, isas[0], &compatible));
  EXPECT_TRUE(compatible);

  std::vector<hsa_wavefront_t> wavefronts;
  OK(hsa_isa_iterate_wavefronts(named, collect, &wavefronts));
  ASSERT_EQ(wavefronts.size(), 1U);
  EXPECT_EQ(ask<unsigned>(hsa_wavefront_get_info, wavefronts[0], HSA_WAVEFRONT_INFO_SIZE), 32U);

  u64 word = 0;
  REFUSED(hsa_isa_from_name("amdgcn-amd-amdhsa--gfx90a", &named), INVALID_ISA_NAME);
  REFUSED(hsa_isa_from_name(nullptr, &named), INVALID_ARGUMENT);
  REFUSED(hsa_isa_get_info_alt({}, HSA_ISA_INFO_NAME_LENGTH, &word), INVALID_ISA);
  REFUSED(hsa_isa_get_info(isas[0], HSA_ISA_INFO_CALL_CONVENTION_INFO_WAVEFRONT_SIZE, 1, &word),
          INVALID_INDEX);
  REFUSED(hsa_wavefront_get_info({}, HSA_WAVEFRONT_INFO_SIZE, &word), INVALID_WAVEFRONT);
}

TEST_P(Agents, NoCounterDecreasesInFiftyClockReads) {
  static_assert(HSA_AMD_AGENT_INFO_CLOCK_COUNTERS == 0xA118);
  for (const hsa_agent_t each : {agent(), cpu_agent()}) {
    const auto read = [&] {
      return ask<hsa_amd_clock_counters_t>(hsa_agent_get_info, each,
                                           HSA_AMD_AGENT_INFO_CLOCK_COUNTERS);
    };
    const hsa_amd_clock_counters_t first = read();
    hsa_amd_clock_counters_t last = first;
    for (int count = 0; count < 50; ++count) {
      const u64 before = timestamp();
      const hsa_amd_clock_counters_t next = read();
      EXPECT_GE(next.gpu_clock_counter, last.gpu_clock_counter);
      EXPECT_GE(next.cpu_clock_counter, last.cpu_clock_counter);
      EXPECT_GE(next.system_clock_counter, last.system_clock_counter);
      EXPECT_TRUE(before <= next.system_clock_counter && next.system_clock_counter <= timestamp());
      EXPECT_EQ(next.system_clock_frequency, ticks_in(1));
      last = next;
    }
    EXPECT_GT(last.gpu_clock_counter, first.gpu_clock_counter);
    EXPECT_GT(last.cpu_clock_counter, first.cpu_clock_counter);
  }
}

// Those of images, and those of AMD's later headers, by their numbers.
TEST_P(Agents, NewerAttributesAreAnsweredInTheirOwnSizes) {
  using Bytes = std::array<std::uint8_t, 16>;
  const auto size_of = [](const auto& query) {
    Bytes bytes{};
    bytes.fill(0xee);
    OK(query(bytes.data()));
    return std::ranges::find_if(bytes.rbegin(), bytes.rend(), [](int byte) { return byte != 0xee; })
               .base() -
           bytes.begin();
  };
  for (const auto& [key, size] : {std::pair{0x203, 1}, {0x204, 1}, {0x206, 1}, {0x207, 2}}) {
    const auto attribute = static_cast<hsa_system_info_t>(key);
    EXPECT_EQ(size_of([&](void* to) { return hsa_system_get_info(attribute, to); }), size) << key;
  }
  for (const auto& [key, size] :
       {std::pair{0x3000, 4}, {0x3007, 12}, {0xA015, 8}, {0xA108, 4}, {0xA110, 4}, {0xA114, 8}}) {
    const auto attribute = static_cast<hsa_agent_info_t>(key);
    EXPECT_EQ(size_of([&](void* to) { return hsa_agent_get_info(agent(), attribute, to); }), size)
        << key;
  }
  constexpr int kNearestCpu = 0xA113;
  EXPECT_EQ(ask<hsa_agent_t>(hsa_agent_get_info, agent(), kNearestCpu).handle, cpu_agent().handle);
}

}  // namespace
}  // namespace ringlane::hsa_test
