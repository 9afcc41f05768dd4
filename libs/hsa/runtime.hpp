#pragma once

#include <deque>
#include <memory>
#include <string_view>
#include <type_traits>

#include "hsa/address_space.hpp"
#include "hsa/agent.hpp"
#include "hsa/executable.hpp"
#include "hsa/queue.hpp"
#include "hsa/registry.hpp"
#include "hsa/signal.hpp"
#include "hsa/watcher.hpp"

namespace ringlane::hsa {

/// All that lives from the first hsa_init to the last hsa_shut_down, or until the calls and
/// callbacks that are under way by then have returned.
struct Runtime : std::enable_shared_from_this<Runtime> {
  Runtime();

  /// Null outside hsa_init and hsa_shut_down.
  static std::shared_ptr<Runtime> current();

  /// Null if there is none.
  Agent* find_agent(std::uint64_t handle);
  Agent& agent(hsa_agent_t handle);
  [[nodiscard]] const Pool& pool(std::uint64_t handle, hsa_status_t otherwise) const;
  /// Its handle is 0 if there is none.
  [[nodiscard]] hsa_isa_t isa_named(std::string_view name) const;

  std::deque<Agent> agents;  ///< The host's, then the devices', best first. It never changes.
  AddressSpace memory;
  Registry<SignalCell, HSA_STATUS_ERROR_INVALID_SIGNAL> signals;
  Registry<SignalGroup, HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP> groups;
  Registry<const std::string, HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER> readers;
  Registry<Executable, HSA_STATUS_ERROR_INVALID_EXECUTABLE> executables;
  Registry<Symbol, HSA_STATUS_ERROR_INVALID_EXECUTABLE_SYMBOL> symbols;
  Registry<AqlQueue, HSA_STATUS_ERROR_INVALID_QUEUE> queues;
  std::shared_ptr<Watcher> handlers = std::make_shared<Watcher>("HSA handlers");
  /// Apart from the handlers, which may wait for a copy.
  std::shared_ptr<Watcher> copier = std::make_shared<Watcher>("HSA copies");
};

/// The body of a function of the API. `body` returns a status, or nothing for success.
template <class Body>
hsa_status_t with_runtime(Body body) {
  const std::shared_ptr<Runtime> runtime = Runtime::current();
  if (!runtime) {
    return HSA_STATUS_ERROR_NOT_INITIALIZED;
  }
  try {
    if constexpr (std::is_void_v<decltype(body(*runtime))>) {
      body(*runtime);
      return HSA_STATUS_SUCCESS;
    } else {
      return body(*runtime);
    }
  } catch (const std::exception& error) {
    return report(error);
  }
}

/// Answers an attribute of the system, or refuses it.
void describe_system(int attribute, void* value);

}  // namespace ringlane::hsa
