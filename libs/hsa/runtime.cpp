// Starting and ending the runtime, and looking things up in it.
#include "hsa/runtime.hpp"

#include <cstdlib>
#include <mutex>

namespace ringlane::hsa {
namespace {

struct Lifetime {
  std::mutex mutex;
  std::int32_t references = 0;
  std::shared_ptr<Runtime> runtime;
};

// Never destroyed: a program may exit without hsa_shut_down, while the runtime's threads run.
Lifetime& lifetime() {
  static auto* const instance = new Lifetime;
  return *instance;
}

}  // namespace

Runtime::Runtime() {
  agents.emplace_back();
  if (const char* chosen = std::getenv("RINGLANE_DEVICE"); chosen != nullptr && *chosen != '\0') {
    const Device device = Device::open(chosen);
    agents.emplace_back(1, device.info(), device);
    return;
  }
  for (DeviceInfo& info : Device::list()) {
    agents.emplace_back(agents.size(), std::move(info));
  }
}

std::shared_ptr<Runtime> Runtime::current() {
  const std::scoped_lock lock(lifetime().mutex);
  return lifetime().runtime;
}

Agent* Runtime::find_agent(std::uint64_t handle) {
  for (Agent& each : agents) {
    if (handle_of(&each) == handle) {
      return &each;
    }
  }
  return nullptr;
}

Agent& Runtime::agent(hsa_agent_t handle) {
  Agent* found = find_agent(handle.handle);
  require(found != nullptr, HSA_STATUS_ERROR_INVALID_AGENT);
  return *found;
}

const Pool& Runtime::pool(std::uint64_t handle, hsa_status_t otherwise) const {
  for (const Agent& owner : agents) {
    for (const Pool& each : owner.pools()) {
      if (handle_of(&each) == handle) {
        return each;
      }
    }
  }
  throw StatusError(otherwise);
}

hsa_isa_t Runtime::isa_named(std::string_view name) const {
  for (const Agent& each : agents) {
    if (!each.is_host() && each.isa_name() == name) {
      return {handle_of(&each)};
    }
  }
  return {0};
}

extern "C" {

hsa_status_t hsa_init() {
  try {
    Lifetime& life = lifetime();
    const std::scoped_lock lock(life.mutex);
    require(life.references < INT32_MAX, HSA_STATUS_ERROR_REFCOUNT_OVERFLOW);
    if (life.references == 0) {
      life.runtime = std::make_shared<Runtime>();
    }
    ++life.references;
    return HSA_STATUS_SUCCESS;
  } catch (const std::exception& error) {
    return report(error);
  }
}

hsa_status_t hsa_shut_down() {
  Lifetime& life = lifetime();
  std::unique_lock lock(life.mutex);
  if (life.references == 0) {
    return HSA_STATUS_ERROR_NOT_INITIALIZED;
  }
  if (--life.references == 0) {
    const std::shared_ptr<Runtime> runtime = std::move(life.runtime);
    lock.unlock();  // The callbacks that are awaited below may call the API.
    runtime->handlers->stop();
    runtime->copier->stop();
    for (const auto& [handle, queue] : runtime->queues.remove_all()) {
      queue->thread.stop();
    }
  }
  return HSA_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace ringlane::hsa
