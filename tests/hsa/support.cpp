#include "hsa/support.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <thread>

namespace ringlane::hsa_test {
namespace {

constexpr unsigned kPatienceSeconds = 60;

bool runtime_started = false;

std::string short_name_of(hsa_agent_t agent) {
  std::string name = name_of(agent);
  std::erase(name, ':');
  return name;
}

/// Some calls take no timeout. If one hangs, the alarm ends the process inside the test's name.
class Watchdog : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { alarm(2 * kPatienceSeconds); }
};

}  // namespace

void require_success(hsa_status_t status, const char* call) {
  if (status != HSA_STATUS_SUCCESS) {
    const char* text = nullptr;
    hsa_status_string(status, &text);
    throw std::runtime_error(std::string(call) + " gave " + text);
  }
}

void start_runtime() {
  if (!std::exchange(runtime_started, true)) {
    OK(hsa_init());
  }
}

void stop_runtime() {
  if (std::exchange(runtime_started, false)) {
    OK(hsa_shut_down());
  }
}

std::vector<hsa_agent_t> all_agents() {
  std::vector<hsa_agent_t> agents;
  OK(hsa_iterate_agents(collect, &agents));
  return agents;
}

hsa_agent_t cpu_agent() { return all_agents().front(); }

std::string name_of(hsa_agent_t agent) {
  return ask<std::array<char, 64>>(hsa_agent_get_info, agent, HSA_AGENT_INFO_NAME).data();
}

std::string isa_name_of(hsa_agent_t agent) {
  const auto isa = ask<hsa_isa_t>(hsa_agent_get_info, agent, HSA_AGENT_INFO_ISA);
  std::string name(ask<std::uint32_t>(hsa_isa_get_info_alt, isa, HSA_ISA_INFO_NAME_LENGTH), ' ');
  OK(hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME, name.data()));
  EXPECT_EQ(name.back(), '\0');  // The length counts it.
  name.pop_back();
  return name;
}

hsa_region_t region_of(hsa_agent_t agent, std::uint32_t flags) {
  std::vector<hsa_region_t> regions;
  OK(hsa_agent_iterate_regions(agent, collect, &regions));
  for (const hsa_region_t region : regions) {
    if ((ask<std::uint32_t>(hsa_region_get_info, region, HSA_REGION_INFO_GLOBAL_FLAGS) & flags) ==
        flags) {
      return region;
    }
  }
  throw std::runtime_error("the agent has no such region");
}

u64 timestamp() {
  u64 ticks = 0;
  OK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &ticks));
  return ticks;
}

u64 ticks_in(double seconds) {
  u64 hertz = 0;
  OK(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &hertz));
  return static_cast<u64>(seconds * static_cast<double>(hertz));
}

bool ends(hsa_signal_t signal, hsa_signal_value_t value) {
  return hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_LT, 1, ticks_in(kPatienceSeconds),
                                   HSA_WAIT_STATE_BLOCKED) == value;
}

bool stays(hsa_signal_t signal, hsa_signal_value_t value) {
  return hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_NE, value, ticks_in(0.01),
                                   HSA_WAIT_STATE_BLOCKED) == value;
}

std::uint16_t header_of(hsa_packet_type_t type, bool barrier) {
  return (type << HSA_PACKET_HEADER_TYPE) | (int{barrier} << HSA_PACKET_HEADER_BARRIER) |
         (HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE) |
         (HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE);
}

hsa_barrier_and_packet_t barrier_and(hsa_signal_t completion,
                                     const std::vector<hsa_signal_t>& dependencies) {
  hsa_barrier_and_packet_t packet{};
  packet.header = header_of(HSA_PACKET_TYPE_BARRIER_AND);
  std::ranges::copy(dependencies, packet.dep_signal);
  packet.completion_signal = completion;
  return packet;
}

std::byte* slot_of(hsa_queue_t* queue, u64 index) {
  return static_cast<std::byte*>(queue->base_address) + (index % queue->size * 64);
}

u64 reserve(hsa_queue_t* queue) {
  const u64 index = hsa_queue_add_write_index_relaxed(queue, 1);
  while (index >= hsa_queue_load_read_index_scacquire(queue) + queue->size) {
    std::this_thread::yield();
  }
  return index;
}

void send_bytes(hsa_queue_t* queue, const void* packet) {
  const u64 index = reserve(queue);
  std::memcpy(slot_of(queue, index), packet, 64);
  hsa_signal_store_screlease(queue->doorbell_signal, static_cast<hsa_signal_value_t>(index));
}

void in_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back(body, index);
  }
}

void Hsa::TearDown() {
  for (hsa_queue_t* queue : queues_) {
    OK(hsa_queue_destroy(queue));
  }
  if (error_.handle != 0) {
    EXPECT_EQ(hsa_signal_load_scacquire(error_), 0) << "a queue reported an error";
  }
  std::for_each(cleanups_.rbegin(), cleanups_.rend(), [](const auto& cleanup) { cleanup(); });
}

hsa_signal_t Hsa::signal(hsa_signal_value_t value) {
  hsa_signal_t made{};
  OK(hsa_signal_create(value, 0, nullptr, &made));
  afterwards([=] { OK(hsa_signal_destroy(made)); });
  return made;
}

hsa_queue_t* Hsa::queue_on(hsa_agent_t agent, std::uint32_t size, hsa_queue_type_t type) {
  if (error_.handle == 0) {
    error_ = signal(HSA_STATUS_SUCCESS);
  }
  const auto note = [](hsa_status_t status, hsa_queue_t* /*source*/, void* error) {
    hsa_signal_store_screlease(*static_cast<hsa_signal_t*>(error), status);
  };
  hsa_queue_t* made = nullptr;
  OK(hsa_queue_create(agent, size, type, note, &error_, UINT32_MAX, UINT32_MAX, &made));
  return queues_.emplace_back(made);
}

hsa_status_t Hsa::next_error() {
  hsa_signal_wait_scacquire(error_, HSA_SIGNAL_CONDITION_NE, 0, ticks_in(kPatienceSeconds),
                            HSA_WAIT_STATE_BLOCKED);
  return static_cast<hsa_status_t>(hsa_signal_exchange_scacquire(error_, 0));
}

void* Hsa::allocate(hsa_region_t region, std::size_t size_bytes) {
  void* memory = nullptr;
  OK(hsa_memory_allocate(region, size_bytes, &memory));
  afterwards([=] { OK(hsa_memory_free(memory)); });
  return memory;
}

hsa_agent_t OnAgent::agent() {
  const std::vector<hsa_agent_t> agents = all_agents();
  return *std::ranges::find(agents, GetParam(), short_name_of);
}

const std::vector<std::string>& kernel_agent_names() {
  static const std::vector<std::string> names = [] {
    start_runtime();
    std::vector<std::string> found;
    for (const hsa_agent_t agent : all_agents()) {
      if (ask<hsa_agent_feature_t>(hsa_agent_get_info, agent, HSA_AGENT_INFO_FEATURE) ==
          HSA_AGENT_FEATURE_KERNEL_DISPATCH) {
        found.push_back(short_name_of(agent));
      }
    }
    return found;
  }();
  return names;
}

}  // namespace ringlane::hsa_test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new ringlane::hsa_test::Watchdog);
  const int status = RUN_ALL_TESTS();
  ringlane::hsa_test::stop_runtime();
  return status;
}
